import pickle
import shutil

import pytest
from catcaller.engine import ModelError
from catcaller.engine.models.catalogue import find_models, shipped_models


def test_the_shipped_models_keep_the_digests_that_run_folders_know_them_by():
    digests = {model.name[-10:]: model.sha256[:12] for model in shipped_models()}
    assert digests == {"ast@v0.2.2": "56e195ab12fd", "hac@v0.3.1": "735936dbff14"}


def test_a_used_model_is_small_to_pickle(model):
    assert model.graph and model.rescaler_graph and model.sha256
    assert len(pickle.dumps(model)) < 5000
    assert pickle.loads(pickle.dumps(model)) == model


def test_tiers_names_and_folders_go_together(model, tmp_path):
    folder = shutil.copytree(model.path, tmp_path / "copy")
    assert [each.tier for each in find_models(f"hac,{folder}")] == ["hac", "fast"]
    assert find_models(f"fast,{model.name}") == [model]
    with pytest.raises(ModelError, match="are both named"):
        find_models(f"fast,{folder}")
    with pytest.raises(ModelError, match="'' is neither"):
        find_models("fast,")
    with pytest.raises(ModelError, match="download and unzip"):
        find_models("dna_r10.4.1_e8.2_400bps_hac@v5.0.0")
    assert len(find_models(str(folder.rename(tmp_path / "a,b")))) == 1
