"""The training commands do what was asked, or say why not."""

import pytest
from catcaller.cli.options import Command
from catcaller.cli.prepare import prepare
from catcaller.engine import UsageError
from helpers import in_process
from typer import Typer


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("prepare READS --reference GENOME --chemistry x1:4000:300", "--chemistry would"),
        ("prepare READS --calls GENOME --pore-table TABLE -m hac", "--model would"),
        ("prepare BONITO --chemistry r9.4.1:4000:450 --reference GENOME", "--reference would"),
        ("prepare BONITO --chemistry r10.4.1:5000:400", "give a --pore-table"),
        ("simulate --chemistry x1:4000:300", "not made x1's"),
        ("simulate --steps 5", "--steps would"),
        ("simulate --dataset-samples 1e4 -n 5", "--reads would"),
        ("simulate GENOME --pore-table TABLE", "--pore-table would"),
        ("simulate -t -1", "threads"),
        ("train DATA --preset paper --learning-rate 0.1", "learning_rate would"),
        ("train DATA --init fast --recipe PRESET", "not both"),
        ("train DATA DATA", "given twice"),
    ],
)
def test_no_option_is_ignored(lab, tmp_path, words, cause):
    (tmp_path / "chunks.npy").touch()
    (tmp_path / "recipe.toml").write_text('preset = "hac"')
    paths = {"READS": "reads", "GENOME": "genome.fa", "TABLE": "pore.tsv", "DATA": "data"}
    paths |= {"BONITO": tmp_path, "PRESET": tmp_path / "recipe.toml"}
    with pytest.raises(UsageError, match=cause):
        in_process(
            *(lab / paths[w] if w in paths else w for w in words.split()), "-o", tmp_path / "out"
        )


def test_a_second_value_does_not_replace_the_first():
    (app := Typer()).command(cls=Command)(prepare)
    with pytest.raises(UsageError, match="--reference only once"):
        app(["a", "b", "--reference", "c", "--reference=d", "-o", "e"], standalone_mode=False)
