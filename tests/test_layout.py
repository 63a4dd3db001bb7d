"""Imports run one way, and the folders stay easy to take in."""

import ast
import os
from importlib.util import resolve_name

import pytest
from helpers import EXAMPLE, ROOT, catcaller

LAYERS = [
    "ext",
    "network",
    "engine.errors",
    "engine.support",
    "engine.models",
    "engine.reads engine.calls",
    "engine.signal",
    "engine.decode",
    "engine.settings",
    "engine.backends",
    "engine.finish",
    "engine.writers",
    "engine.readers",
    "engine.pipeline",
    "engine.live",
    "engine.basecaller",
    "engine.readfish",
    "engine.report",
    "engine.runs",
    "engine",
    "analysis",
    "training",
    "export",
    "cli",
]
"""A module may import from its own layer, and from those before it in this list."""
RANKS = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}
MAX_LOOSE_MODULES = 8


def layer_of(module):
    top, second, *_ = [*module.split("."), ""]
    if top == "engine" and any((ROOT / top / f"{second}{end}").exists() for end in ("", ".py")):
        return f"{top}.{second}".rstrip(".")
    return top


def imported(node, package):
    """Our modules, also from within functions, but not those that only a type checker sees."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        parent = ""
        if isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package) + "."
        names = (parent + alias.name for alias in node.names)
        yield from (n.removeprefix("catcaller.") for n in names if n.startswith("catcaller."))
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


def test_imports_run_one_way():
    backwards = set()
    for folder in {name.split(".")[0] for name in RANKS}:
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            own = layer_of(".".join(parts).removesuffix(".__init__"))
            assert own in RANKS, f"{own} needs a place in LAYERS"
            package = ".".join(["catcaller", *parts[:-1]])
            for module in imported(ast.parse(path.read_text("utf-8")), package):
                if RANKS.get(layer_of(module), -1) > RANKS[own]:
                    backwards.add(f"{path.relative_to(ROOT)} imports {module}")
    assert not backwards, "\n".join(sorted(backwards))


@pytest.mark.parametrize("folder", ["engine", "training"])
def test_a_folder_has_few_loose_modules(folder):
    assert 0 < len(list((ROOT / folder).glob("*.py"))) <= MAX_LOOSE_MODULES


def test_calling_never_imports_torch(tmp_path):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    options = "-x", "cpu", "-n", 1, "-o", tmp_path / "calls"
    log = catcaller("basecall", EXAMPLE, *options, env=environment).log
    packages = {line.rpartition("|")[2].strip().split(".")[0] for line in log.splitlines()}
    assert packages & {"numpy", "torch"} == {"numpy"}
