"""Builds TensorRT engines, and caches them. Building needs no GPU under TensorRT-RTX."""

import fcntl
import hashlib
import logging
import os
import platform
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from ..errors import DeviceError, DeviceMemoryError
from ..models.description import INPUT
from ..support.files import building_file
from .cuda.driver import Gpu

logger = logging.getLogger(__name__)

MODULES = ("tensorrt", "tensorrt_rtx")
DIGEST_BYTES = 32

Result = TypeVar("Result")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "catcaller", "engines")


def _read_entry(path: Path) -> bytes | None:
    """An entry starts with its own digest, since TensorRT may crash on a damaged plan."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, content = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def _write_entry(path: Path, content: bytes) -> None:
    try:
        with building_file(path) as draft:
            draft.write_bytes(hashlib.sha256(content).digest() + content)
    except OSError as error:
        logger.warning(
            "cannot cache in %s (%s): the next start will be slow too", path.parent, error.strerror
        )


@contextmanager
def _turn_to_build(folder: Path) -> Iterator[None]:
    """Of two processes that start at once, one builds and the other finds its engine."""
    with ExitStack() as stack:
        with suppress(OSError):  # A home that cannot be written to, as on some clusters.
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX)
        yield


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def load_tensorrt() -> "TensorRt":
    """One for the process: TensorRT keeps the first logger that it is given."""
    return TensorRt(import_module(next((name for name in MODULES if find_spec(name)), MODULES[0])))


class TensorRt:
    def __init__(self, module: Any) -> None:
        version = tuple(map(int, module.__version__.split(".")[:2]))
        if module.__name__ == "tensorrt" and version < (10, 3):
            raise DeviceError(f"TensorRT {module.__version__} is too old: it must be 10.3 or later")
        self.module = module
        reasons: deque[str] = deque(maxlen=5)

        class Logger(module.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(module.ILogger.ERROR):
                    reasons.append(message)
                logger.debug("TensorRT: %s", message)

        self._reasons, self.logger = reasons, Logger()

    def checked(self, result: Result | None, doing: str) -> Result:
        """TensorRT reports failure by False or None, and tells only its logger why."""
        if result is not None and result is not False:
            return result
        reason = " ".join(" ".join(self._reasons).split()) or "it gave no reason"
        self._reasons.clear()
        no_memory = re.search(r"out ?of ?memory|insufficient (memory|workspace)", reason, re.I)
        raise (DeviceMemoryError if no_memory else DeviceError)(
            f"TensorRT failed at {doing}: {reason}"
        )

    def start(self, kind: Callable[[Any], Any]) -> Any:
        """A builder or a runtime."""
        try:
            return kind(self.logger)
        except TypeError:  # How the bindings report a null one.
            return self.checked(None, "starting")

    def build(self, graph: bytes, window: int, max_windows: int, timings: Path) -> bytes:
        module, check = self.module, self.checked
        builder = self.start(module.Builder)
        flags = 1 << int(module.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = check(builder.create_network(flags), "making a network")
        parser = module.OnnxParser(network, self.logger)
        if not parser.parse(graph):
            self._reasons.extend(
                str(parser.get_error(number)) for number in range(parser.num_errors)
            )
            check(None, "reading the graph")
        profile = check(builder.create_optimization_profile(), "making a profile")
        profile.set_shape(INPUT, (1, window), (max_windows, window), (max_windows, window))
        config = check(builder.create_builder_config(), "making its settings")
        if logger.isEnabledFor(logging.DEBUG):  # The log then lists the engine's kernels.
            config.profiling_verbosity = module.ProfilingVerbosity.DETAILED
        check(config.add_optimization_profile(profile) >= 0, "adding the profile")
        timing_cache = check(
            config.create_timing_cache(_read_entry(timings) or b""), "reading its timings"
        )
        if not config.set_timing_cache(timing_cache, False):
            timing_cache = check(config.create_timing_cache(b""), "starting new timings")
            check(config.set_timing_cache(timing_cache, False), "starting new timings")
        plan = bytes(
            check(builder.build_serialized_network(network, config), "building the engine")
        )
        _write_entry(timings, bytes(check(timing_cache.serialize(), "saving its timings")))
        return plan

    def engine(
        self, graph: bytes, window: int, gpu: Gpu, max_windows: int, load: Callable[[bytes], Any]
    ) -> Any:
        """`load` deserialises a plan, and gives None for one that it cannot use."""
        setting = (
            self.module.__name__,
            self.module.__version__,
            platform.machine(),
            gpu.name,
            gpu.capability,
        )
        folder = cache_folder()
        entry = (
            folder
            / f"{_digest(*setting, hashlib.sha256(graph).digest(), window, max_windows)}.plan"
        )
        with _turn_to_build(folder):
            if (plan := _read_entry(entry)) and (engine := load(plan)) is not None:
                return engine
            self._reasons.clear()
            logger.info(
                "building a TensorRT engine for %s, which is cached for next time", gpu.name
            )
            plan = self.build(graph, window, max_windows, folder / f"{_digest(*setting)}.timings")
            _write_entry(entry, plan)
        return self.checked(load(plan), "loading the engine")
