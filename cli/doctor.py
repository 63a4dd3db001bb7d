"""catcaller doctor"""

import os
import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Exit, Option

from ..engine import Basecaller, CatcallerError, UsageError, __version__
from ..engine.backends import GPU_BACKENDS, load_gpu_backend
from ..engine.backends.cuda.driver import Driver, find_driver
from ..engine.backends.cuda.installing import install_line
from ..engine.backends.self_check import probe_windows
from ..engine.models.catalogue import find_models
from ..engine.readers import Readers
from ..engine.settings import available_cores
from .console import FAILED, logger, print_table

LEAST_AGREEMENT = 90
"""In percent. Rounding, and the consensus's random paths, change a few bases in a hundred."""
EXTRAS = {
    "train": ("torch", "tensorboard", "edlib"),
    "cluster": ("distributed",),
}

Row = tuple[str, bool, str]


def _installed(name: str) -> bool:
    return any(True for _ in metadata.distributions(name=name))


def _try_calling(device: str, backend: str) -> str:
    with Basecaller(
        device=device, backend=backend, threads=1, batch_size=2, force_model=True
    ) as caller:
        list(caller.call(probe_windows(caller.models[0], 1).signal[0]))
        return f"called a test signal on {caller.hardware}"


def _gpu_checks(driver: Driver) -> Iterator[Row]:
    if not driver.gpus:
        yield "gpu", False, driver.trouble or "the driver finds none"
        return
    gpus = (
        f"{gpu}, compute capability {'.'.join(map(str, gpu.capability))}" for gpu in driver.gpus
    )
    version = ".".join(map(str, driver.cuda_version))
    yield "gpu", True, f"the driver runs CUDA up to {version}; {'; '.join(gpus)}"
    for name in GPU_BACKENDS:
        try:
            library = load_gpu_backend(name).load()
            yield name, True, f"{_try_calling('cuda:all', name)} ({library})"
        except CatcallerError as error:
            yield name, False, str(error)
            yield "", False, f"to install it: {install_line(name, driver)}"


def _checks(driver: Driver) -> Iterator[Row]:
    try:
        with Readers() as readers:
            readers.survey(Path(os.devnull))
        yield "cpu", True, f"{_try_calling('cpu', 'auto')}; {available_cores()} cores"
    except CatcallerError as error:
        yield "cpu", False, str(error)
    yield from _gpu_checks(driver)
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


def _setups(backends: list[str], gpus: int, model: str) -> Iterator[dict[str, Any]]:
    paths = find_models(model)[0].consensus
    yield {"device": "cpu", "consensus": paths}
    for backend in backends:
        for device in ("cuda:0", "cuda:all")[:gpus]:
            for consensus in dict.fromkeys((paths, 0)):
                yield {"device": device, "backend": backend, "consensus": consensus}


def _benchmark(backends: list[str], gpus: int, models: list[str], seconds: float) -> bool:
    """Prints a Markdown table as it goes, and gives whether all ran and agreed with the CPU."""
    from ..analysis.benchmark import Benchmark

    print("\nSpeeds are in million samples a second.\n")
    print("| Model | Run on | Consensus | Bases as in FP32 | qs | Network | POD5 to BAM |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    sound = True
    with TemporaryDirectory(prefix="catcaller-") as scratch:
        benchmark = Benchmark(Path(scratch), seconds)
        for model in models:
            for setup in _setups(backends, gpus, model):
                try:
                    result = benchmark.measure(model, **setup)
                except CatcallerError as error:
                    sound, cells = False, [f"{setup['device']} failed: {error}"]
                else:
                    sound &= (agrees := result.agreement >= LEAST_AGREEMENT)
                    cells = [
                        result.hardware,
                        setup["consensus"],
                        f"{result.agreement:.1f}%" + " TOO FEW" * (not agrees),
                        f"{result.qscore_change:+.2f}",
                        f"{result.slots_alone / 1e6:,.2f}",
                        f"{result.end_to_end / 1e6:,.2f}",
                    ]
                print("|", " | ".join(map(str, [Path(model).name, *cells])), "|", flush=True)
    return sound


def doctor(
    benchmark: Annotated[
        bool, Option("--benchmark", help="Also check each back end against the CPU, and time it.")
    ] = False,
    model: Annotated[
        list[str] | None,
        Option("-m", "--model", help="A model to benchmark, in place of fast and hac."),
    ] = None,
    seconds: Annotated[
        float, Option(min=0, max=600, help="About how long each of the timings lasts.")
    ] = 4,
) -> None:
    """Say which devices and back ends work, and how to mend the rest."""
    logger.setLevel("WARNING")
    if model and not benchmark:
        raise UsageError("--model goes with --benchmark")
    for name in model or ():
        find_models(name)
    print(f"catcaller {__version__}, Python {sys.version.split()[0]}, {platform.platform()}")
    rows = list(_checks(driver := find_driver()))
    print_table(
        ["what", "usable", ""],
        [[name, ("yes" if works else "no") if name else "", note] for name, works, note in rows],
    )
    sound = rows[0][1]
    if benchmark:
        backends = [name for name, works, _ in rows if works and name in GPU_BACKENDS]
        sound &= _benchmark(backends, len(driver.gpus), model or ["fast", "hac"], seconds)
    raise Exit(0 if sound else FAILED)
