"""The plugin in the real readfish. Only the sequencer is a stand-in, and it opens no socket."""

import logging
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from catcaller.engine import InputError, OutputError
from catcaller.engine.finish.adapters import LIGATION
from catcaller.engine.finish.kits import load_kit
from helpers import EXAMPLE, ROOT, random_dna

pytest.importorskip("readfish")

from minknow_api.data_pb2 import GetLiveReadsResponse
from minknow_api.protocol_pb2 import ProtocolRunInfo
from readfish._cli_args import Chemistry
from readfish._config import Conf
from readfish.entry_points.targets import Analysis
from readfish.read_until.base import CALIBRATION
from readfish.read_until.read_cache import AccumulatingCache

TOML, PLUGIN = ROOT / "examples" / "readfish.toml", "catcaller.engine.readfish"
INT16, CHUNK = np.dtype("<i2"), 1600
CALIBRATIONS = dict.fromkeys(range(1, 513), CALIBRATION(scaling=0.17, offset=6.0))


def configured(**options):
    table = tomllib.loads(TOML.read_text())
    table["caller_settings"][PLUGIN] |= {"device": "cpu", "threads": 2, "max_delay": 600} | options
    table["mapper_settings"]["mappy"]["fn_idx_in"] = str(EXAMPLE / "truth.fasta")
    return table


def load(table, **run):
    return Conf.from_dict(table, 512).caller_settings.load_object("Caller", **run)


def run_on(flow_cell):
    return ProtocolRunInfo(run_id="run", flow_cell={"product_code": flow_cell})


def chunk(name, signal):
    return GetLiveReadsResponse.ReadData(id=name, raw_data=signal.tobytes())


class Sequencer:
    """In the place of readfish's client. Each channel's reads follow as they are decided."""

    channel_count, signal_dtype, calibration_values = 512, INT16, CALIBRATIONS

    def __init__(self, folder, reads):
        self.mk_run_dir, self.connection = folder, MagicMock()
        self.connection.protocol.get_run_info.return_value = run_on("FLO-MIN106")
        self.connection.device.get_sample_rate().sample_rate = 4000
        settings = self.connection.analysis_configuration.get_analysis_configuration()
        settings.read_detection.break_reads_after_seconds.value = 0.4
        self.cache, self.reads, self.decisions = AccumulatingCache(size=512), reads, {}
        self.sent = dict.fromkeys(reads, 0)
        self.current_protocol_phase, self._phases = 0, iter([True])

    @property
    def wait_for_sequencing_to_start(self):
        return next(self._phases, False)

    @property
    def is_sequencing(self):
        assert max(self.sent.values()) < 20 * CHUNK, "a read is never decided"
        return any(self.reads.values())

    def get_read_chunks(self, batch_size, last):
        for channel, reads in self.reads.items():
            for name, signal in reads[:1]:
                self.cache[channel] = chunk(name, signal[self.sent[channel] :][:CHUNK])
                self.sent[channel] += CHUNK
        return self.cache.popitems(batch_size, last)

    def unblock_read_batch(self, reads, duration):
        self._decide(reads, "eject")

    def stop_receiving_batch(self, reads):
        self._decide(reads, "keep")

    def _decide(self, reads, decision):
        for channel, name in reads:
            assert self.reads[channel].pop(0)[0] == name
            self.decisions[name], self.sent[channel] = decision, 0


def sequence(table, folder, reads):
    client, conf = Sequencer(folder, reads), Conf.from_dict(table, 512)
    logger, toml = logging.getLogger("test"), str(folder / "run.toml")
    analysis = Analysis(client, conf, logger, False, 0, 0.1, False, toml, Chemistry.SIMPLEX)
    analysis.run()
    return client.decisions, analysis.caller


def test_readfish_validates_the_example_and_names_a_slip(tmp_path):
    def validate(toml):
        command = [Path(sys.executable).with_name("readfish"), "validate", toml]
        return subprocess.run(command, cwd=TOML.parent, capture_output=True, text=True, timeout=200)

    result = validate(TOML)
    assert result.returncode == 0 and "Caller initialised" in result.stderr, result.stderr
    (tmp_path / "slip.toml").write_text(TOML.read_text().replace("threads =", "thread ="))
    result = validate(tmp_path / "slip.toml")
    assert result.returncode == 1 and "there is no option 'thread'" in result.stderr


def test_readfish_keeps_the_targets_and_ejects_the_rest(example_reads, tmp_path):
    example_reads = [*example_reads[:7], *example_reads[9:]]  # The other two barely map whole.
    table = configured(debug_log=str(tmp_path / "calls.fastq"))
    names = [read.read_id for read in example_reads]
    table["regions"][0]["targets"] = names[::2]
    table["regions"][0]["above_max_chunks"] = "proceed"
    reads = [(read.read_id, read.signal) for read in example_reads]
    decisions, caller = sequence(table, tmp_path, {1: reads[:4], 77: reads[4:7], 512: reads[7:]})
    assert decisions == dict(zip(names, ["keep", "eject"] * 5, strict=True))
    counts = caller.live.counts
    assert counts.samples == counts.chunks * CHUNK < 3 * CHUNK * len(names)
    assert len((tmp_path / "calls.fastq").read_text().splitlines()) == 4 * counts.chunks
    assert "dna_r9.4.1_catcaller_fast" in caller.describe()


def test_readfish_decides_by_barcode(signal_of, truths, random, tmp_path):
    table, (contig, insert) = configured(kit="EXP-NBD104"), next(iter(truths.items()))
    region, end = table.pop("regions")[0] | {"min_chunks": 2}, load_kit("EXP-NBD104").ends[0]
    table["barcodes"] = {
        name: region | {"name": name, "targets": [contig] * (name != "classified")}
        for name in ("barcode01", "classified", "unclassified")
    }
    fronts = {
        name: end.outer + end.barcodes[name] + end.inner for name in ("barcode01", "barcode02")
    }
    reads = [
        (name, signal_of(random_dna(random, 30) + LIGATION + front + insert[:900]))
        for name, front in (fronts | {"bare": ""}).items()
    ]
    decisions, _ = sequence(table, tmp_path, {3: reads})
    assert decisions == {"barcode01": "keep", "barcode02": "eject", "bare": "keep"}


def test_chunks_may_be_the_read_so_far_or_only_its_new_signal(long_signal):
    caller = load(configured())

    def bases(name, *pieces):
        results = [next(caller.basecall([(1, chunk(name, piece))], INT16)) for piece in pieces]
        assert {(r.channel, r.read_id, r.barcode) for r in results} == {(1, name, None)}
        return [result.seq for result in results]

    growing = bases("a", *(long_signal[:stop] for stop in (0, 3200, 3200, 6400)))
    assert growing[0] == "" and growing[1] == growing[2] and len(growing[3]) > 500
    assert bases("b", long_signal[:3200], long_signal[3200:6400]) == growing[2:]
    assert len(bases("long", long_signal[:50_000])[0]) > 3000
    assert not list(caller.basecall([], INT16, CALIBRATIONS))
    caller.disconnect()


def test_a_dropped_read_gets_no_result_and_readfish_is_told(long_signal, caplog):
    caller = load(configured(max_delay=1e-9))
    logging.getLogger("catcaller").propagate = False
    assert not list(caller.basecall([(1, chunk("a", long_signal[:3200]))], INT16, CALIBRATIONS))
    caller.disconnect()
    assert "dropped 1 of 1 reads" in caplog.text


def test_the_wrong_flow_cell_or_log_stops_the_run_before_it_starts():
    with pytest.raises(InputError, match=r"wrong pore: the reads are R10\.3"):
        load(configured(), run_information=run_on("FLO-MIN111"), sample_rate=4000)
    with pytest.raises(InputError, match="wrong sample rate"):
        load(configured(), run_information=run_on("FLO-MIN106"), sample_rate=5000)
    with pytest.raises(OutputError, match="cannot write"):
        load(configured(debug_log=f"{os.devnull}/calls.fastq"))
