"""Fitting a signal model, and drawing from it."""

from itertools import islice

import numpy as np
import pytest
import torch
from catcaller.analysis.call_files import read_calls
from catcaller.engine import open_reads
from catcaller.engine.models.chemistry import Suitability
from catcaller.training.data.corpus import Corpus
from catcaller.training.data.dataset import Dataset, Stretch
from catcaller.training.data.pores import load_pore_table
from catcaller.training.data.sampling import BAND, CONTEXT
from catcaller.training.fit import trainer
from catcaller.training.simulation import learned, texture_fit
from catcaller.training.simulation.fit import markov_chains
from catcaller.training.simulation.network import SignalNetwork
from catcaller.training.simulation.signal_model import STYLE, SignalModel
from catcaller.training.simulation.simulators import make_simulator
from helpers import identity, in_process, tiny

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def fitted(lab):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(texture_fit, "WINDOWS", 12)
        # With fewer steps, the network has hardly learned to follow a read's pace.
        in_process("simulate", lab / "data", "--steps", 300, "-o", lab / "fitted.npz")
    return lab / "fitted.npz"


def fit_of(signal, bases, starts, table):
    levels = np.repeat(table.levels_of(bases), np.diff(starts, append=len(signal)))
    return np.corrcoef(levels, signal[starts[0] :])[0, 1]


def test_a_fitted_model_recovers_the_pore(lab, fitted, tmp_path):
    in_process("simulate", fitted, "--dataset-samples", 3e5, "-o", tmp_path / "drawn")
    drawn, real = Dataset(tmp_path / "drawn"), Dataset(lab / "data")
    table = load_pore_table(lab / "pore.tsv")
    assert 3e5 <= len(drawn.signal) < 4e5
    assert not drawn.held_out(0.9).any()
    assert min(fit_of(each.signal, each.bases, each.starts, table) for each in drawn) > 0.9
    for measure in (
        lambda data: len(data.signal) / len(data.bases),
        lambda data: np.median([np.median(np.abs(np.diff(each.signal))) for each in data]),
    ):
        assert measure(drawn) == pytest.approx(measure(real), rel=0.15)


def test_a_model_trained_on_it_alone_calls_the_real_reads(lab, fitted, tmp_path, monkeypatch):
    monkeypatch.setitem(learned.STREAMS, "cpu", 151 * 8)  # One stock, with none left over.
    recipe = tiny(lab, steps=150, weights={"data": 0.0001})
    assert trainer.train([fitted, lab / "data"], tmp_path, recipe).identity > 65


@pytest.mark.parametrize("kind", ["learned", "tabled"])
def test_excerpts_have_their_labels_and_follow_the_sample_rate(lab, fitted, kind):
    model, table = SignalModel.load(fitted), load_pore_table(lab / "pore.tsv")
    if kind == "tabled":
        model = SignalModel.from_table(table, model.suitability)
    counts = []
    for rate in (4000, 5000):
        simulator = make_simulator(model.retimed(Suitability.parse(f"x1:{rate}:300")), CPU)
        drawn = simulator.excerpts(64, 1000, 200, torch.Generator().manual_seed(0))
        assert (drawn.starts[:, BAND - 1] <= 0).all() and (drawn.starts[:, BAND] >= 0).all()
        fits = []
        for signal, bases, starts in zip(
            *(part.numpy() for part in vars(drawn).values()), strict=True
        ):
            inside = np.flatnonzero(starts < 999)[BAND:]
            own = bases[CONTEXT + inside].astype(np.uint8)
            fits.append(fit_of(signal, own, starts[inside].round().astype(int), table))
        assert np.median(fits) > 0.9
        counts.append((drawn.starts[:, BAND:] < 1000).sum().item())
    assert counts[0] / counts[1] == pytest.approx(1.25, abs=0.15)


@pytest.mark.parametrize("working_ahead", [set(), {"cpu"}])
def test_a_batch_depends_on_its_step_alone(lab, fitted, monkeypatch, working_ahead):
    monkeypatch.setattr(learned, "WORKING_AHEAD", working_ahead)
    monkeypatch.setitem(learned.STREAMS, "cpu", 16)
    unbroken, resumed = (Corpus([fitted], tiny(lab)).training_sampler(CPU) for _ in range(2))
    batches = [unbroken.batch(8, 3, step) for step in range(1, 6)]
    assert len({tuple(row.tolist()) for batch in batches for row in batch.bases}) == 40
    assert torch.equal(resumed.batch(8, 3, 5).signal, batches[-1].signal)


def test_the_network_draws_what_it_scores():
    """Drawn one sample at a time, signal must be as likely as its own mixtures expect."""
    torch.manual_seed(0)
    network, styles = SignalNetwork(1), np.zeros(200, STYLE)
    styles["log_noise"], styles["log_dwell"] = np.log(0.15), np.log(10)
    encoded = network.encode(torch.randint(4, (200, 110)), torch.randn(200, 110), styles)
    steps = islice(network.draw(encoded, torch.Generator().manual_seed(0)), 100)
    signal, base = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
    age = torch.arange(100) - torch.searchsorted(base, base) + 1.0
    network.loss(encoded, signal, base, age).backward()
    # The expected gradient of a likelihood is zero where the data comes from the model itself.
    assert network.head.bias.grad.abs().max() < 0.03
    network.zero_grad()
    network.loss(encoded.detach(), signal + 0.1, base, age).backward()
    assert network.head.bias.grad.abs().max() > 0.06


def test_the_shipped_model_calls_its_simulators_reads(tmp_path, caller):
    in_process("simulate", "-n", 8, "--length", 700, "-o", tmp_path / "reads")
    truths = [record.sequence for record in read_calls(tmp_path / "reads/truth.fasta")]
    calls = caller.call(open_reads(tmp_path / "reads"))
    found = [identity(call.sequence, truth) for call, truth in zip(calls, truths, strict=True)]
    assert 0.8 < np.median(found) < 0.97


def test_a_deep_amplicon_does_not_set_the_simulated_sequence(random):
    genome = random.choice(4, 200_000, p=[0.35, 0.15, 0.15, 0.35]).astype(np.uint8)
    amplicon = np.tile(genome[:300], 600)
    wide, deep = markov_chains([[Stretch(np.empty(0), b, np.empty(0))] for b in (genome, amplicon)])
    assert wide[0] == pytest.approx([0.35, 0.15, 0.15, 0.35], abs=0.04)
    assert np.abs(deep - wide).max() < 0.1
