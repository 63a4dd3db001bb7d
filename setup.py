"""Maps the code folders into the `catcaller` namespace and builds the Cython extensions."""

import platform
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

FOLDERS = ["analysis", "cli", "engine", "export", "ext", "models", "network", "training"]

# No -march: ext/vector.pxi has the hot loops pick their instruction set when they are loaded.
COMPILE_FLAGS = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-g0"]

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
}

# The fused kernel is built once for each instruction set, and ext/cpu.pyx says which may be loaded.
AVX2 = ["-mavx2", "-mfma"]
# Without these, GCC for Arm keeps the kernel's sums on the stack.
IN_REGISTERS = ["--param=sra-max-scalarization-size-Ospeed=256", "-fno-schedule-insns"]
SDOT = {"sdot": ["-march=armv8.2-a+dotprod", *IN_REGISTERS]}
KERNELS = {
    "x86_64": {
        "avx2": AVX2,
        "vnni256": [*AVX2, "-mavxvnni"],
        "vnni512": [*AVX2, "-mavx512vnni", "-mavx512vl", "-mavx512bw", "-mavx512dq"],
    },
    "aarch64": SDOT,
    "arm64": SDOT,
}


def extension(name: str, source: Path, flags: list[str], optional: bool = False) -> list[Extension]:
    built = cythonize(
        Extension(
            f"catcaller.ext.{name}",
            [source.as_posix()],
            extra_compile_args=COMPILE_FLAGS + flags,
        ),
        build_dir=f"build/cython/{name}",
        compiler_directives=DIRECTIVES,
    )
    built[0].optional = optional
    return built


extensions = []
for source in sorted(Path("ext").glob("*.pyx")):
    extensions += extension(source.stem, source, [])
for name, flags in KERNELS.get(platform.machine(), {}).items():
    # A compiler may be too old for the sets after AVX2.
    flags, optional = [*flags, "-fno-wrapv"], name != "avx2"
    # Only the source may fuse a multiply and an add, so that every build gives the same bits.
    exact = [*flags, "-ffp-contract=off", "-funroll-loops", "-Wno-unused"]
    extensions += extension(f"fused.{name}", Path("ext/fused/kernel.pyx"), exact, optional)
    if name in ("avx2", "vnni512"):
        # Sums may be reordered, which lets the compiler vectorise them.
        loose = [*flags, "-fassociative-math", "-fno-signed-zeros"]
        extensions += extension(
            f"backprop.{name}", Path("ext/backprop/kernel.pyx"), loose, optional
        )

setup(
    packages=[
        f"catcaller.{package}"
        for package in find_packages(include=[f"{folder}*" for folder in FOLDERS])
    ],
    package_dir={f"catcaller.{folder}": folder for folder in FOLDERS},
    package_data={
        "": [
            "py.typed",
            "*.pyi",
            "*.toml",
            "*.cu",
            "*.pod5",
            "*/*.toml",
            "*/*.onnx",
            "*/*.safetensors",
            "*/*.md",
            "*/*.npz",
        ]
    },
    include_package_data=False,
    ext_modules=extensions,
    options={"build_ext": {"parallel": True}},
)
