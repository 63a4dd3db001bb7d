import shutil

import numpy as np
import pytest
from catcaller.analysis.homopolymers import CalledRuns
from catcaller.analysis.sequence import decode
from catcaller.engine import Basecaller
from catcaller.training.data.corpus import Corpus
from catcaller.training.data.dataset import Dataset
from catcaller.training.fit.homopolymer_fit import (
    FIRST_SHORT_SHARE,
    SHORT_SHARE,
    rule_for,
    windows_around_runs,
)
from catcaller.training.fit.validation import aligned
from helpers import in_process, tiny


def test_the_rule_calls_the_chosen_share_short_for_every_base_and_length(random):
    bases, beyond = random.integers(4, size=6000), random.integers(1, 3, 6000)
    extensions = random.normal(0.2 + np.array([0.9, 0.5, 0.6, 0.7])[bases] * beyond, 0.4)
    extensions[::10] = -np.inf
    rule = rule_for(bases, beyond, extensions, SHORT_SHARE)
    short = extensions < rule.offset + np.array(rule.steps)[bases] * beyond
    for length, share in enumerate((FIRST_SHORT_SHARE, SHORT_SHARE), 1):
        for base in range(4):
            found = short[(bases == base) & (beyond == length)].mean()
            assert found == pytest.approx(share, abs=0.04)


def test_windows_are_centred_on_long_runs_and_held_out_ones_come_first(lab, monkeypatch):
    recipe = tiny(lab)
    corpus = Corpus([lab / "data"], recipe)
    signal, labels = windows_around_runs(corpus, recipe)
    assert signal.shape == (len(labels), recipe.window)
    for before, after in (label.split("|") for label in labels):
        assert before[-1] != after[0] and after[:5] == after[0] * 5
    assert np.mean([label.index("|") / len(label) for label in labels]) == pytest.approx(
        0.45, abs=0.05
    )
    monkeypatch.setattr("catcaller.training.fit.homopolymer_fit.WINDOWS_A_LENGTH", 5)
    data = Dataset(lab / "data")
    held_out = " ".join(decode(data[n].bases) for n in np.flatnonzero(data.held_out(0.2)))
    assert not all(label.replace("|", "") in held_out for label in labels)
    assert all(
        label.replace("|", "") in held_out for label in windows_around_runs(corpus, recipe)[1][:5]
    )


def test_a_users_model_gets_a_rule_that_mends_its_bias(simulated, tmp_path):
    data = shutil.copytree(simulated, tmp_path / "data")
    description = data / "dataset.toml"
    description.write_text(description.read_text().replace("simulated = true", ""))
    (tmp_path / "brief.toml").write_text("steps = 1\nreplay = 0\nvalidation_windows = 2\n")
    options = "--init", "fast", "--batch", 1, "--recipe", tmp_path / "brief.toml"
    in_process("train", data, *options, "-o", tmp_path / "run")
    in_process("export", tmp_path / "run", "-o", tmp_path / "model")

    def share_called_short():
        stretches, short = list(Dataset(data)), []
        with Basecaller(tmp_path / "model", device="cpu", trim=False, split=False) as caller:
            calls = caller.call((100 * each.signal).astype(np.int16) for each in stretches)
            for call, stretch in zip(calls, stretches, strict=True):
                runs = CalledRuns.of(aligned(call.sequence, decode(stretch.bases)))
                short += list((runs.called_lengths < runs.lengths)[runs.lengths >= 6])
        return np.mean(short)

    assert 0.25 < share_called_short() < 0.5
    description = tmp_path / "model/model.toml"
    description.write_text(description.read_text().replace("[homopolymers]", "[unused]"))
    assert share_called_short() > 0.55
