"""Holds our TensorRT calls, and the stand-in's, to the real bindings of each version."""

import ast
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import standin
from catcaller.engine.backends import tensorrt_engines, tensorrt_gpu

FOLDERS = os.environ.get("CATCALLER_TENSORRT_BINDINGS", "").split()
"""Each is the `pip install --target` of a tensorrt-cu*-bindings, which needs no library."""

CLASSES = {
    "builder": "Builder",
    "parser": "OnnxParser",
    "profile": "IOptimizationProfile",
    "config": "IBuilderConfig",
    "timing_cache": "ITimingCache",
    "self._runtime": "Runtime",
    "self._engine": "ICudaEngine",
    "contexts[size]": "IExecutionContext",
    "module": "",
    "tensorrt.module": "",
}
LOOK_UP = """
import functools, json, sys
module = __import__(sys.argv[1])
found = {name: functools.reduce(getattr, name.split("."), module) for name in sys.argv[2:]}
print(json.dumps({name: (thing.__init__ if isinstance(thing, type) else thing).__doc__
                  for name, thing in found.items()}))
"""


def our_uses():
    """Each name that the source takes from TensorRT, and the arguments of a call to it."""
    for module in (tensorrt_engines, tensorrt_gpu):
        for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
            called = isinstance(node, ast.Call)
            text = ast.unparse(node.func if called else node)
            for variable, kind in CLASSES.items():
                if member := re.fullmatch(rf"{re.escape(variable)}\.([A-Za-z][\w.]*)", text):
                    yield f"{kind}.{member[1]}".lstrip("."), len(node.args) if called else None


def overloads(doc):
    """For each signature, its parameters after `self`, as (name, whether it has a default)."""
    for listed in re.findall(r"\w+\(self: (.*)\) -> ", doc):
        parts = re.split(r", (?=\w+: )", listed)[1:]
        yield [(part.partition(":")[0], " = " in part) for part in parts]


@pytest.mark.parametrize("folder", [None, *FOLDERS])
def test_what_we_call_exists_and_takes_those_arguments(folder):
    name, environment = "tensorrt_rtx", dict(os.environ)
    if folder:
        name, binary = "tensorrt_bindings", Path(folder, "tensorrt_bindings", "tensorrt.so")
        stubs = standin.stubs_for(binary, r"(?:create|get|initLib)[A-Z]\w+", 0)
        needed = set(re.findall(rb"libnv\w+\.so\.\d+", binary.read_bytes()))
        paths = [
            str(standin.compiled(each.decode(), [stubs], f"-Wl,-soname,{each.decode()}").parent)
            for each in needed
        ]
        environment |= {"PYTHONPATH": folder, "LD_LIBRARY_PATH": ":".join(paths)}
    elif not find_spec(name):
        pytest.skip("TensorRT-RTX is not installed")
    uses = set(our_uses())
    assert {("IExecutionContext.execute_async_v3", 1), ("OnnxParser", 2)} < uses
    command = [sys.executable, "-c", LOOK_UP, name, *(member for member, _ in uses)]
    docs = json.loads(subprocess.check_output(command, env=environment))
    for member, count in uses:
        assert count is None or any(
            sum(not default for _, default in each) <= count <= len(each)
            for each in overloads(docs[member])
        ), member
    for kind in ast.parse((standin.HERE / "networks.py").read_text()).body:
        for method in kind.body if getattr(kind, "name", None) in CLASSES.values() else ():
            if isinstance(method, ast.FunctionDef) and method.name[0] != "_":
                names = [argument.arg for argument in method.args.args[1:]]
                real = overloads(docs[f"{kind.name}.{method.name}"])
                assert names in [[name for name, _ in each] for each in real], method.name
