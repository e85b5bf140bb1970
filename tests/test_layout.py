"""What may import what."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import networkx as nx
import onnx

from tests.helpers import parsed, random

ROOT = Path(__file__).parents[1]
LAYERS = [
    "__main__", "cli", "__init__", "api", "extras", "outputs", "pipeline", "report", "views", "serving",
    "passes", "runtime", "formats", "analysis", "ops", "ir", "symbolic", "pause", "errors",
]  # fmt: skip


def imported_names(path):
    """The parts of each dotted name within graphkit that the file imports, inside functions too."""
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.ImportFrom) and not statement.level:
            names = [f"{statement.module}.{alias.name}" for alias in statement.names]
        else:
            names = [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []
        yield from (parts for package, *parts in (f"{name}.".split(".") for name in names) if package == "graphkit")


def imported_layers(path):
    return (layer if layer in LAYERS else "__init__" for layer, *_ in imported_names(path))


def test_imports_point_down():
    upward = []
    for path in (ROOT / "graphkit").rglob("*.py"):
        own = path.relative_to(ROOT / "graphkit").parts[0].removesuffix(".py")
        upward += [(path.name, layer) for layer in imported_layers(path) if LAYERS.index(layer) < LAYERS.index(own)]
    assert upward == []


def test_the_parts_of_views_form_no_cycle():
    views, imports = ROOT / "graphkit" / "views", nx.DiGraph()
    for path in views.rglob("*.py"):
        own = path.relative_to(views).parts[0].removesuffix(".py")
        others = {parts[1] for parts in imported_names(path) if parts[0] == "views"} - {own}
        imports.add_edges_from((own, other) for other in others)
    assert imports.has_edge("html", "drawing") and list(nx.simple_cycles(imports)) == []


def test_packs_use_only_what_users_can():
    used = {layer for path in (ROOT / "opsets").rglob("*.py") for layer in imported_layers(path)}
    assert "ops" in used and used <= {"__init__", "ops", "ir", "symbolic", "errors"}


def test_the_wheel_lists_every_package():
    homes = {"graphkit": "graphkit", "opsets": "graphkit._opsets", "passes": "graphkit._pipelines"}
    folders = (path.parent.relative_to(ROOT).parts for home in homes for path in (ROOT / home).rglob("*.py"))
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join((homes[home], *rest)) for home, *rest in folders}


def test_costing_imports_nothing_heavy(tmp_path):
    text = "g (float[n,4] x) => (y) { a = MatMul(x, w) b = com.microsoft.QuickGelu(a) y = Mystery(b) }"
    onnx.save(parsed(text, domains={"com.microsoft": 1}, w=random(4, 4)), tmp_path / "m.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "graphkit", "cost", tmp_path / "m.onnx"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    heavy = {"onnxscript", "onnx_ir", "onnx_graphsurgeon", "onnxruntime", "torch", "sympy", "networkx"}
    assert "onnx" in imported and not imported & heavy
