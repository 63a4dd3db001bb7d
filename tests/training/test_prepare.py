"""From reads to a dataset."""

import os
import shutil

import numpy as np
import pytest
from catcaller.analysis.call_files import read_calls
from catcaller.analysis.sequence import decode
from catcaller.engine import InputError, RecordFormat, UsageError, open_reads
from catcaller.training.data.dataset import Dataset
from catcaller.training.data.pores import load_pore_table
from helpers import EXAMPLE, catcaller, in_process, write_pod5


def test_labels_are_the_genomes_and_sit_on_their_signal(lab):
    dataset, compact, table = (
        Dataset(lab / "data"),
        Dataset(lab / "compact"),
        load_pore_table(lab / "pore.tsv"),
    )
    genome = (lab / "genome.fa").read_text().split()[1]
    assert str(dataset.suitability) == "X1 DNA at 4000 Hz and 300 bases/s"
    assert dataset.description["bases"] > 45_000
    for stretch, small in zip(dataset, compact, strict=True):
        assert decode(stretch.bases) in genome or decode(3 - stretch.bases[::-1]) in genome
        expected = np.repeat(
            table.levels_of(stretch.bases), np.diff(stretch.starts, append=len(stretch.signal))
        )
        assert np.corrcoef(expected, stretch.signal)[0, 1] > 0.9
        np.testing.assert_array_equal(small.starts, stretch.starts)
        np.testing.assert_allclose(small.signal, stretch.signal, atol=0.021)
    held_out = dataset.held_out(0.2)
    assert 0 < held_out.sum() < len(dataset)
    assert not set(dataset.stretches["locus"][held_out]) & set(
        dataset.stretches["locus"][~held_out]
    )


@pytest.mark.parametrize("left_out", ["nothing", "signal_model.npz"])
def test_a_model_labels_reads_by_its_own_levels_or_the_shipped_ones(
    tmp_path, truths, model, left_out
):
    copy = shutil.copytree(model.path, tmp_path / "model", ignore=shutil.ignore_patterns(left_out))
    in_process(
        "prepare",
        EXAMPLE,
        "--reference",
        EXAMPLE / "truth.fasta",
        "-m",
        copy,
        "-o",
        tmp_path / "data",
    )
    dataset = Dataset(tmp_path / "data")
    assert dataset.description["bases"] > 0.6 * sum(map(len, truths.values()))
    assert all(decode(stretch.bases) in "".join(truths.values()) for stretch in dataset)


def test_the_command_labels_reads_without_loading_torch(tmp_path):
    truth, environment = EXAMPLE / "truth.fasta", os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    arguments = EXAMPLE, "--reference", truth, "--calls", truth, "-o", tmp_path / "data"
    log = catcaller("prepare", *arguments, env=environment).log
    assert "labelled 12 of 12 reads" in log
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert modules & {"numpy", "torch"} == {"numpy"}


def test_a_model_of_a_pore_without_levels_says_how_to_get_them(tmp_path, model):
    copy = shutil.copytree(model.path, tmp_path / "model", ignore=shutil.ignore_patterns("*.npz"))
    text = (copy / "model.toml").read_text()
    (copy / "model.toml").write_text(text.replace('pore = "r9.4.1"', 'pore = "x1"'))
    arguments = EXAMPLE, "--reference", EXAMPLE / "truth.fasta", "-m", copy
    with pytest.raises(UsageError, match="give a --pore-table, or fit them"):
        in_process("prepare", *arguments, "-o", tmp_path / "data")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("compact = false", "compact = 'no'", "compact cannot be 'no'"),
        ("scaling =", "scale =", "scaling is missing"),
        ("format_version = 2", "format_version = 3", "newer"),
    ],
)
def test_a_damaged_description_is_named(lab, tmp_path, old, new, message):
    text = (lab / "data/dataset.toml").read_text()
    (tmp_path / "dataset.toml").write_text(text.replace(old, new))
    with pytest.raises(InputError, match=message):
        Dataset(tmp_path)


def test_an_empty_dataset_is_an_error_that_says_why(lab, tmp_path):
    with pytest.raises(InputError, match="12 unmapped"):
        in_process("prepare", EXAMPLE, "--reference", lab / "genome.fa", "-o", tmp_path / "data")
    with pytest.raises(InputError, match="30 not the model's chemistry"):
        in_process(
            "prepare", lab / "reads", "--reference", lab / "genome.fa", "-o", tmp_path / "data"
        )
    assert not list(tmp_path.iterdir())


def test_bonitos_arrays_are_imported_with_their_base_order(lab, tmp_path):
    stretches = [stretch for stretch in Dataset(lab / "data") if len(stretch.signal) > 4000][:6]
    labels = [stretch.bases[stretch.starts < 4000] for stretch in stretches]
    np.save(
        tmp_path / "chunks.npy", np.array([3 * s.signal[:4000] + 1 for s in stretches], np.float16)
    )
    np.save(
        tmp_path / "references.npy", [np.pad(label + 1, (0, 600 - len(label))) for label in labels]
    )
    np.save(tmp_path / "reference_lengths.npy", np.array(list(map(len, labels)), np.uint16))
    in_process(
        "prepare",
        tmp_path,
        "--pore-table",
        lab / "pore.tsv",
        "--chemistry",
        "x1:4000:300",
        "-o",
        tmp_path / "data",
    )
    imported = Dataset(tmp_path / "data")
    assert len(imported) == 6
    for stretch, label in zip(imported, labels, strict=True):
        assert decode(stretch.bases) in decode(label)
        assert np.quantile(stretch.signal, [0.1, 0.9]) == pytest.approx([-1.24, 1.1], abs=0.15)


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
    records = RecordFormat("fastq", header_style=style)
    text = b"".join(records.encode(calls, {})).decode()
    assert labelled_bases(tmp_path / "split", reads, text) > 1500
