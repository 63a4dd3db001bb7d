import subprocess
import sys

import pytest
from helpers import DATA, EXAMPLE, ROOT, catcaller, folder_records


def test_the_bundle_calls_reads_without_python(tmp_path):
    """It is built from a wheel of the checkout, so this also finds files missing from that."""
    pytest.importorskip("PyInstaller")
    subprocess.run(
        [sys.executable, ROOT / "packaging" / "bundle.py", tmp_path], check=True, timeout=500
    )
    inputs = [EXAMPLE]
    if DATA.is_dir():
        inputs += [
            DATA / "formats" / name
            for name in ("fast5_single_v2.0_vbz.fast5", "blow5_v0.2.0_zlib_exzd.blow5")
        ]
    arguments = [
        "basecall",
        *inputs,
        "--kit-name",
        "SQK-RBK004",
        "--reference",
        EXAMPLE / "truth.fasta",
        "-o",
    ]
    bare = {"PATH": "/nonexistent", "HOME": str(tmp_path)}
    subprocess.run(
        [tmp_path / "catcaller" / "catcaller", *arguments, "bundled"],
        check=True,
        env=bare,
        cwd=tmp_path,
    )
    catcaller(*arguments, tmp_path / "installed")
    assert folder_records(tmp_path / "bundled") == folder_records(tmp_path / "installed")
    assert not list(tmp_path.rglob("libtorch*"))
