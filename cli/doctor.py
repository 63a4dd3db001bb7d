"""catcaller doctor"""

import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from typer import Exit

from ..engine import Basecaller, CatcallerError, __version__
from ..engine.backends import GPU_BACKENDS, load_gpu_backend
from ..engine.backends.cuda.driver import find_driver
from ..engine.backends.self_check import probe_windows
from ..engine.readers import Readers
from ..engine.settings import available_cores
from .console import FAILED, logger, print_table

REMEDIES = {
    "tensorrt": "install CATCaller with its `tensorrt` extra",
    "torch": "install a CUDA build of torch, and 'cuda-bindings[all]'",
    "onnxruntime": "install onnxruntime-gpu in its place, onnx, pycuda and 'cuda-bindings[all]'",
}
EXTRAS = {
    "train": ("torch", "tensorboard", "edlib"),
    "cluster": ("distributed",),
}

Row = tuple[str, bool, str]


def _installed(name: str) -> bool:
    return any(True for _ in metadata.distributions(name=name))


def _try_calling(device: str, backend: str) -> str:
    with Basecaller(
        device=device, backend=backend, threads=1, streams=1, force_model=True
    ) as caller:
        list(caller.call(probe_windows(caller.models[0], 1).signal[0]))
        return f"called a test signal on {caller.hardware}"


def _checks() -> Iterator[Row]:
    try:
        with Readers() as readers:
            readers.survey(Path(os.devnull))
        yield "cpu", True, f"{_try_calling('cpu', 'auto')}; {available_cores()} cores"
    except CatcallerError as error:
        yield "cpu", False, str(error)
    gpus = len(find_driver().gpus)
    yield (
        "gpu",
        bool(gpus),
        f"{gpus} found" if gpus else "none: check nvidia-smi and CUDA_VISIBLE_DEVICES",
    )
    for name in GPU_BACKENDS:
        try:
            load_gpu_backend(name)
        except CatcallerError as error:
            yield f"{name} on gpu", False, f"{REMEDIES[name]} ({error})"
            continue
        try:
            yield f"{name} on gpu", True, _try_calling("cuda:all", name)
        except CatcallerError as error:
            yield f"{name} on gpu", False, str(error)
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        yield (
            "onnxruntime",
            False,
            "two builds share one folder: uninstall both, then install just one",
        )
    for extra, packages in EXTRAS.items():
        missing = [name for name in packages if not _installed(name)]
        yield (
            f"{extra} extra",
            not missing,
            f"lacks {', '.join(missing)}" if missing else "installed",
        )


def doctor() -> None:
    """Say which devices and back ends work, and how to mend the rest."""
    logger.setLevel("WARNING")
    print(f"catcaller {__version__}")
    rows = list(_checks())
    print_table(
        ["what", "usable", ""],
        [[name, "yes" if works else "no", note] for name, works, note in rows],
    )
    raise Exit(0 if rows[0][1] else FAILED)
