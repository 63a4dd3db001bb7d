import tomllib

import pytest
from catcaller.engine.backends.cuda.driver import Driver, Gpu
from catcaller.engine.backends.cuda.installing import install_line
from helpers import ROOT, catcaller


@pytest.mark.parametrize(
    ("backend", "version", "capabilities", "extra", "words"),
    [
        ("tensorrt", (13, 0), [(9, 0)], "tensorrt", ""),
        ("tensorrt", (12, 2), [(8, 0)], "tensorrt-cu12", ""),
        ("tensorrt", (13, 0), [(8, 0), (7, 0)], None, "7.0 is too old"),
        ("torch", (13, 0), [(7, 0)], "cu12", "whl/cu126"),
        ("onnxruntime", (13, 1), [(7, 5)], "cu13", ">=1.27"),
        ("onnxruntime", (13, 0), [(6, 1)], "cu12", "<1.27' 'nvidia-cudnn-cu12<9.11'"),
        ("onnxruntime", (11, 8), [(8, 0)], None, "update the driver"),
    ],
)
def test_the_install_line_fits_the_driver_and_the_oldest_gpu(
    backend, version, capabilities, extra, words
):
    gpus = tuple(Gpu(index, "GPU", each) for index, each in enumerate(capabilities))
    line = install_line(backend, Driver(version, gpus))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert [name for name in extras if f"'.[{name}]'" in line] == [extra] * bool(extra)
    assert words in line


def test_the_benchmark_needs_no_data_and_prints_a_table(tmp_path):
    said = catcaller("doctor", "--benchmark", "-m", "fast", "--seconds", 0, cwd=tmp_path).stdout
    row = next(line for line in said.decode().splitlines() if line.startswith("| fast | the CPU"))
    agreement, qscore, network, end_to_end = (
        float(cell.strip("% ")) for cell in row.split("|")[4:8]
    )
    assert 95 < agreement <= 100
    assert abs(qscore) < 0.2
    assert min(network, end_to_end) > 0
