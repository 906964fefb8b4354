"""Imports run one way: down the layers, and never in a circle."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Lowest first. "streamnb" stands for the package's other modules.
LAYERS = [
    "streamnb.errors",
    "streamnb.config",
    "streamnb.bayes",
    "streamnb.features",
    "streamnb.database",
    "streamnb.broker",
    "streamnb.store",
    "streamnb",
    "streamnb.estimators",
    "streamnb.files",
    "workers",
    "workers.web",
    "workers.cli",
]


def modules():
    files = [file for package in ("streamnb", "workers") for file in (ROOT / package).rglob("*.py")]
    return {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}


def imported(name, known):
    """The project's modules that one of them imports, at its top or anywhere inside."""
    for node in ast.walk(ast.parse(known[name].read_text())):
        if isinstance(node, ast.ImportFrom):
            parents = name.split(".")[: -node.level] if node.level else []
            base = ".".join([*parents, *filter(None, [node.module])])
            for alias in node.names:
                yield from [m for m in (f"{base}.{alias.name}", base, f"{base}.__init__") if m in known][:1]
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in known)


def layer(name):
    return LAYERS.index(max((own for own in LAYERS if f"{name}.".startswith(f"{own}.")), key=len))


def test_no_module_imports_from_a_higher_layer():
    known = modules()
    edges = [(name, other) for name in known if name != "workers.__main__" for other in imported(name, known)]
    assert ("workers.trainer.worker", "streamnb.bayes.wire") in edges
    assert [(name, other) for name, other in edges if layer(other) > layer(name)] == []


def test_no_imports_run_in_a_circle():
    known = modules()
    order = list(
        graphlib.TopologicalSorter({name: set(imported(name, known)) for name in known}).static_order()
    )
    assert order.index("streamnb.errors") < order.index("workers.trainer.worker")
