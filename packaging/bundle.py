"""Builds dist/catcaller/, a folder that calls reads on the CPU where no Python is installed.

    python packaging/bundle.py [FOLDER]

It runs on systems of the same architecture whose C library is no older than this one's.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
LEFT_OUT = (
    "torch tensorboard tensorrt tensorrt_rtx pycuda cuda dask distributed polars "
    "matplotlib pandas scipy sympy PIL IPython tkinter pytest Cython setuptools jinja2 plotly"
)


def build(output: Path) -> None:
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    with TemporaryDirectory() as scratch:
        work, site = Path(scratch), Path(scratch, "site")
        # From a plain copy, since PyInstaller cannot follow an editable install.
        install = ["pip", "install", "-q", "--no-deps", "--target", site, ROOT]
        subprocess.run([sys.executable, "-m", *install], check=True)
        (work / "launch.py").write_text("from catcaller.cli.main import main\n\nmain()\n")
        options = [
            *("--name", "catcaller", "--noconfirm", "--log-level", "WARN", "--distpath", output),
            *("--workpath", work / "build", "--specpath", work, "--paths", site),
            *("--add-data", f"{site / 'catcaller'}:catcaller", "--copy-metadata", "pod5"),
            *(
                "--add-data",
                f"{Path(plotly.origin).parent}/package_data/plotly.min.js:plotly/package_data",
            ),
            *("--collect-all", "vbz_h5py_plugin", "--collect-submodules", "pysam"),
            *(f"--exclude-module={name}" for name in LEFT_OUT.split()),
        ]
        environment = os.environ | {"PYTHONPATH": str(site), "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(
            [sys.executable, "-m", "PyInstaller", *options, work / "launch.py"],
            check=True,
            env=environment,
        )


if __name__ == "__main__":
    build(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist")
