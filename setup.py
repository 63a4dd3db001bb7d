"""Maps the code folders into the `catcaller` namespace and builds the Cython extensions."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

FOLDERS = ["cli", "engine", "export", "ext", "models", "network", "training"]

# No -march: ext/vector.pxi has the hot loops pick their instruction set when they are loaded.
COMPILE_FLAGS = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-g0"]

extensions = [
    Extension(
        f"catcaller.ext.{source.stem}",
        [source.as_posix()],
        extra_compile_args=COMPILE_FLAGS,
        depends=[path.as_posix() for path in Path("ext").glob("*.pxi")],
    )
    for source in sorted(Path("ext").glob("*.pyx"))
]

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
            "*/*.toml",
            "*/*.onnx",
            "*/*.safetensors",
            "*/*.md",
            "*/*.npz",
        ]
    },
    include_package_data=False,
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
        },
    ),
)
