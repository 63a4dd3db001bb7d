"""Training gives what was asked for, or says why not."""

from dataclasses import replace

import numpy as np
import pytest
from catcaller.analysis.call_files import read_calls
from catcaller.cli.options import Command
from catcaller.cli.prepare import prepare
from catcaller.engine import InputError, RecordFormat, UsageError, open_reads
from catcaller.engine.models.qualities import Calibration
from catcaller.export.sources import load_source
from catcaller.training.data.dataset import Dataset
from catcaller.training.data.pores import load_pore_table
from catcaller.training.fit import trainer
from catcaller.training.fit.checkpoints import Checkpoint
from catcaller.training.fit.recipe import preset_recipe
from helpers import EXAMPLE, in_process, tiny, write_pod5
from typer import Typer


def test_a_resumed_run_keeps_its_budget_and_preset(lab, tmp_path, caplog):
    def die(status):
        if status.step == 3:
            raise KeyboardInterrupt

    recipe = tiny(lab, steps=5, checkpoint_steps=2, preset="hac")
    with pytest.raises(KeyboardInterrupt):
        trainer.train([lab / "data"], tmp_path / "broken", recipe, on_progress=die)
    whole = trainer.train([lab / "data"], tmp_path / "whole", recipe)
    trainer.train([lab / "data"], tmp_path / "whole", replace(recipe, steps=4))
    assert "from 5 steps to 4 steps" in caplog.text
    in_process("train", lab / "data", "-o", tmp_path / "broken")
    resumed = Checkpoint.load(tmp_path / "broken/checkpoint.pt")
    assert (resumed.step, resumed.recipe) == (5, recipe.to_dict())
    assert resumed.weights["head.weight"].equal(whole.weights["head.weight"])


@pytest.mark.parametrize("held_out", [0.0, 0.2])
def test_qualities_are_calibrated_only_on_held_out_reads(lab, tmp_path, held_out, caplog):
    recipe = tiny(lab, steps=40, validation_fraction=held_out)
    state = trainer.train([lab / "data"], tmp_path, recipe)
    assert state.identity > 0
    assert (load_source(tmp_path).calibration != Calibration()) == bool(held_out)
    assert ("not calibrated" in caplog.text) != bool(held_out)
    state.sources[0]["samples"], state.calibration = 0, (0.9, 3.0)
    state.save(tmp_path / "simulated.pt")
    assert load_source(tmp_path / "simulated.pt").calibration == Calibration()


def labelled_bases(folder, reads, calls, reference=EXAMPLE / "truth.fasta", *options):
    folder.mkdir()
    (folder / "calls.txt").write_text(calls)
    arguments = "--calls", folder / "calls.txt", "--reference", reference, *options
    in_process("prepare", reads, *arguments, "-o", folder / "data")
    return Dataset(folder / "data").description["bases"]


def test_trimmed_calls_label_all_that_is_left_of_them(lab, tmp_path):
    calls = [(r.name, r.sequence[150:]) for r in read_calls(lab / "reads/truth.fasta")]
    calls = sorted(calls, key=lambda call: len(call[1]))[2:8]
    text = "".join(f">{name}\n{sequence}\n" for name, sequence in calls)
    options = lab / "genome.fa", "--pore-table", lab / "pore.tsv"
    found = labelled_bases(tmp_path / "cut", lab / "reads", text, *options)
    assert found > 0.9 * sum(len(sequence) for _, sequence in calls)


@pytest.mark.parametrize("style", ["tags", "minknow"])
def test_split_calls_label_their_parent(caller, signal_of, truths, tmp_path, style):
    first, second = (sequence[:900] for sequence in sorted(truths.values(), key=len)[-2:])
    signal = np.concatenate([signal_of(first), np.full(60, 1250), signal_of(second)])
    reads = write_pod5(tmp_path / "reads.pod5", [signal])
    calls = list(caller.call(open_reads(reads)))
    assert len(calls) == 2
    text = "".join(map(RecordFormat("fastq", header_style=style).text, calls))
    assert labelled_bases(tmp_path / "split", reads, text) > 1500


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


@pytest.mark.parametrize(
    "changes",
    [
        {"batch": True},
        {"learning_rate": float("nan")},
        {"validation_fraction": 3},
        {"augmentation": {"noise": -1}},
        {"network": {"kernels": [5.0]}},
        {"weights": {"fitted": {"npz": 1}}},
    ],
)
def test_a_value_that_only_looks_right_is_refused(changes):
    with pytest.raises(UsageError):
        preset_recipe("fast").changed(changes)


def table(row, header=""):
    kmers = [first + second for first in "TGCA" for second in "ACGT"]
    rows = (row.format(kmer=k, level=80.25 + n**1.5, n=n) for n, k in enumerate(kmers))
    return header + "\n".join(rows)


@pytest.mark.parametrize(
    "text",
    [
        table("{kmer}   {level} 1.5", "#model x\nkmer  level_mean sd\n"),
        table("{n},{level},{kmer}", ",level_mean,kmer\n"),
        table("{kmer};{level}").replace(".", ","),
        table("{kmer}\t{level}").replace(".", ",").replace("T", "u"),
        table('"{kmer}",{n},{level},', "A title\nkmer,count,current.mean,\n"),
    ],
)
def test_a_pore_table_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "plain").write_text(table("{kmer}\t{level}"))
    (tmp_path / "saved").write_text(text)
    plain, saved = (load_pore_table(tmp_path / name).levels for name in ("plain", "saved"))
    assert saved.tolist() == plain.tolist()
    assert plain.argmin() == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("{kmer}\t{level}\t1.5").replace("81.25", ""), "line 2: the level of TC is ''"),
        (table("{kmer} {level} 1.5").replace("81.25", ""), "line 2: it has 2 cells"),
        (table("{kmer}\t{level}").replace("81.25", "nan"), "line 2: the level"),
        (table("{kmer}\t{level}").replace("TC", "TA"), "line 2: TA is there twice"),
        (table("{kmer}\t{level}") + "\nAM\t70", "line 17: 'AM'"),
        (table("{kmer}\t{level}").replace("TC", "#TC"), "15 of the 16"),
        (table("{kmer},{level}").replace(".", ","), "decimal commas"),
        (table("{kmer}\t90.5"), "same level"),
    ],
)
def test_a_doubtful_pore_table_is_refused(tmp_path, text, cause):
    (tmp_path / "table").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_pore_table(tmp_path / "table")
