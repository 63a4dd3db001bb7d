"""The GPU path in fresh processes, with the real libraries on a stand-in for the driver."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import standin
from catcaller.engine import Basecaller
from helpers import COMMAND, identity, write_pod5

pytestmark = pytest.mark.skipif(
    not (
        all(map(find_spec, ("pycuda", "tensorrt_rtx", "nvidia"))) and standin.CUDA_HEADERS.exists()
    ),
    reason="needs pycuda (tests/standin/build_pycuda.sh), TensorRT-RTX, NVRTC and CUDA's headers",
)


@pytest.fixture(scope="module")
def job(model, long_signal, tmp_path_factory):
    """A model with short windows, which are quick to emulate; reads; and the CPU's calls."""
    folder = tmp_path_factory.mktemp("job")
    description = shutil.copytree(model.path, folder / "model") / "model.toml"
    text = re.sub(r"(?m)^window = \d+", "window = 480", description.read_text())
    description.write_text(re.sub(r"(?m)^overlap = \d+", "overlap = 80", text))
    signals = [long_signal[start : start + 3000] for start in range(1000, 37_000, 3000)]
    reads = write_pod5(folder / "reads.pod5", signals)
    with Basecaller(folder / "model", device="cpu", precision="fp32", threads=1) as caller:
        return folder / "model", reads, list(caller.call(reads))


@pytest.fixture
def on_standin(tmp_path):
    driver = standin.driver_folder(find_spec("pycuda").submodule_search_locations[0])

    def run(*command, **settings):
        environment = os.environ | {
            "LD_LIBRARY_PATH": str(driver),
            "PYTHONPATH": f"{standin.HERE / 'site'}:{standin.HERE.parent}",
            "XDG_CACHE_HOME": str(tmp_path),
        }
        settings = {"networks": 1, "report": tmp_path / "report.json"} | settings
        environment |= {f"STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=environment, timeout=300
        )
        assert result.returncode == 0, result.stderr
        assert not re.search("Traceback|PyCUDA|Warning", result.stderr), result.stderr
        result.report = json.loads((tmp_path / "report.json").read_text())
        assert not any(result.report["left"].values()), result.stderr
        return result

    return run


@pytest.fixture
def basecall(on_standin, job):
    model, reads, expected = job

    def run(*options, **settings):
        command = *COMMAND, "basecall", reads, "-m", model, "--emit-fastq", "--threads", 1, *options
        result = on_standin(*command, **settings)
        lines = result.stdout.splitlines()
        assert len(lines) == 4 * len(expected)
        for name, sequence, call in zip(lines[::4], lines[1::4], expected, strict=True):
            assert name.startswith(f"@{call.read_id}")
            assert identity(sequence, call.sequence) > 0.96
            qscore = float(re.search(r"qs:f:(\S+)", name)[1])
            assert qscore == pytest.approx(call.mean_qscore, abs=0.4)
        return result

    return run


def test_tensorrt_calls_as_the_cpu_does_on_two_devices_that_run_short_and_fail(basecall):
    result = basecall("--batchsize", 4, memory=2_000_000, fail_after=27)
    assert "cuda:0 (Stand-in), cuda:1 (Stand-in) with tensorrt in FP16" in result.stderr
    assert "out of device memory" in result.stderr
    assert re.search("the others take its work: .*(failed|ILLEGAL)", result.stderr)
    assert result.report["streams"] == [5, 5]  # With the one that settled the back end.
    assert result.report["graph_launches"] > 30


def test_auto_moves_on_to_onnx_runtime_and_then_to_the_cpu_with_the_reasons(basecall):
    options = "--batchsize", 2, "--streams", 1, "--precision", "fp32"
    log = basecall(*options, broken="tensorrt", fail_after=0).stderr
    assert re.search("not using tensorrt: .*driver version is insufficient", log)
    assert "not using cuda:1 (Stand-in) with onnxruntime" in log
    assert "calling on cuda:0 (Stand-in) with onnxruntime" in log
    log = basecall(*options, no_wait=1).stderr
    assert re.search("warning: not using tensorrt: the GPU's scores differ", log)
    assert "calling on the CPU" in log


def test_a_script_may_end_without_closing_and_run_without_graphs(on_standin, job):
    script = f"""
from catcaller.engine import Basecaller, DeviceError
for device, complaint in ("cuda:0,2", "no GPU 2"), ("cuda:all", "on cuda:1"):
    try:
        Basecaller({str(job[0])!r}, device=device, batch_size=1, precision="fp32")
    except DeviceError as error:
        print(complaint in str(error))
caller = Basecaller({str(job[0])!r}, device="cuda:0", batch_size=2, streams=2, precision="fp32")
calls = caller.call({str(job[1])!r})
print(next(calls).sequence)
"""
    result = on_standin(sys.executable, "-c", script, no_capture=1, fail_after=0)
    *complaints, sequence = result.stdout.split()
    assert complaints == ["True", "True"]
    assert identity(sequence, job[2][0].sequence) > 0.98
    assert result.report["graph_launches"] == 0


def test_live_chunks_are_called_as_on_the_cpu(on_standin, job):
    script = f"""
from catcaller.engine import Basecaller, open_reads
reads = list(open_reads({str(job[1])!r}))[:3]
for options in dict(device="cuda:0", batch_size=2, streams=2), dict(device="cpu"):
    with Basecaller({str(job[0])!r}, precision="fp32", threads=1, **options) as caller:
        live = caller.live(reads[0].run, max_delay=600)
        for start in 0, 1500:
            for channel, read in enumerate(reads):
                live.push(channel, read.read_id, read.signal[start : start + 1500])
            answers = sorted((answer.channel, answer.sequence) for answer in live.drain())
    print(*(sequence for _, sequence in answers))
"""
    on_gpu, on_cpu = map(str.split, on_standin(sys.executable, "-c", script).stdout.splitlines())
    assert len(on_gpu) == 3
    assert all(identity(*pair) > 0.95 for pair in zip(on_gpu, on_cpu, strict=True))


def test_doctor_reads_the_driver_and_gives_the_install_lines_that_fit(on_standin):
    said = on_standin(*COMMAND, "doctor", driver=12020, capability=70, networks="").stdout
    assert "CUDA up to 12.2; cuda:0 (Stand-in), compute capability 7.0" in said
    assert "7.0 is too old" in said
    assert "'.[cu12]'" in said and "cu13]" not in said
