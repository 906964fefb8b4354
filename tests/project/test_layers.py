"""Imports run one way: down the layers, and never in a circle."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Lowest first. Those on one line know nothing of each other.
LAYERS = [
    "streamnb.errors",
    "streamnb.config",
    "streamnb.bayes",
    "streamnb.messages",
    "streamnb.features",
    "streamnb.broker",
    "streamnb.store",
    "streamnb.journal",
    "streamnb.ingest",
    "streamnb.late_labels streamnb.dead_letters",
    "streamnb.reports",
    "streamnb.files",
    "streamnb.classifier streamnb.client streamnb.estimators",
    "streamnb.__init__ workers.__init__",
    "workers.runtime",
    "workers.trainer workers.merger workers.scorer",
    "workers.web",
    "workers.demo",
    "workers.cli",
    "workers.__main__",
]
HEIGHTS = {part: height for height, line in enumerate(LAYERS) for part in line.split()}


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


def part(name):
    return ".".join(name.split(".")[:2])


def test_every_folder_and_loose_module_has_its_layer():
    assert set(map(part, modules())) == HEIGHTS.keys()


def test_the_architecture_page_lists_the_folders_in_this_order():
    listed = re.findall(r"`((?:streamnb|workers)/\w+)/`", (ROOT / "docs/architecture.md").read_text())
    folders = [path for path in (name.replace(".", "/") for name in HEIGHTS) if (ROOT / path).is_dir()]
    assert listed == folders


def test_a_module_imports_only_from_its_own_folder_and_lower_layers():
    known = modules()
    edges = {(name, other) for name in known for other in imported(name, known) if part(name) != part(other)}
    assert ("workers.trainer.worker", "streamnb.ingest.intake") in edges
    assert [(name, other) for name, other in edges if HEIGHTS[part(other)] >= HEIGHTS[part(name)]] == []


def test_no_two_classes_share_a_name():
    trees = [ast.parse(file.read_text()) for file in modules().values()]
    names = Counter(
        node.name.lstrip("_") for tree in trees for node in tree.body if type(node) is ast.ClassDef
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_imports_run_in_a_circle():
    known = modules()
    order = list(
        graphlib.TopologicalSorter({name: set(imported(name, known)) for name in known}).static_order()
    )
    assert order.index("streamnb.errors") < order.index("workers.trainer.worker")
