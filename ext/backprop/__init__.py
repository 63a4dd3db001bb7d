"""The loops of training on an x86-64 CPU. `kernel` is the quickest build that this one can run."""

from importlib.util import find_spec

from ..cpu import instruction_sets

if "vnni512" in instruction_sets() and find_spec(f"{__name__}.vnni512"):
    from . import vnni512 as kernel
else:
    from . import avx2 as kernel

__all__ = ["kernel"]
