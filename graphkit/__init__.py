"""graphkit rewrites ONNX and PyTorch graphs and says exactly what they cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphkit.errors import GraphkitError, GraphkitWarning, Unknown, Unsupported

if TYPE_CHECKING:
    from graphkit.api import analyze, convert, extract, llm, load, load_report, save
    from graphkit.api.agreement import Agreement, compare
    from graphkit.formats.devices import devices
    from graphkit.ir import Graph, Node, Value
    from graphkit.ops import Cost, Operator, op
    from graphkit.ops.scripted import decomposition
    from graphkit.pipeline import Pipeline
    from graphkit.report import Report, records
    from graphkit.symbolic.formula import Formula

__version__ = "0.2.0"
__all__ = [
    "Agreement",
    "Cost",
    "Formula",
    "Graph",
    "GraphkitError",
    "GraphkitWarning",
    "Node",
    "Operator",
    "Pipeline",
    "Report",
    "Unknown",
    "Unsupported",
    "Value",
    "analyze",
    "compare",
    "convert",
    "decomposition",
    "devices",
    "extract",
    "llm",
    "load",
    "load_report",
    "op",
    "records",
    "save",
]

# Imported on first use, so that `graphkit --help` need not wait for onnx.
_HOMES = {
    "api.agreement": ("Agreement", "compare"),
    "api": ("analyze", "convert", "extract", "llm", "load", "load_report", "save"),
    "formats.devices": ("devices",),
    "ir": ("Graph", "Node", "Value"),
    "ops": ("Cost", "Operator", "op"),
    "ops.scripted": ("decomposition",),
    "pipeline": ("Pipeline",),
    "report": ("Report", "records"),
    "symbolic.formula": ("Formula",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
