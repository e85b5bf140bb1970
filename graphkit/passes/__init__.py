"""Passes, one file each. A pass is imported when a pipeline names it."""

from importlib import import_module

from graphkit.passes.base import Outcome, Pass, Run, option

NAMES = (
    "infer_shapes",
    "fold_constants",
    "decompose",
    "annotate_costs",
    "simplify",
    "fuse",
    "convert_opset",
    "convert_precision",
    "dynamic_batch",
    "extract",
    "schedule",
    "edit_io",
    "rewrite",
    "surgeon",
    "python",
    "verify",
)


def pass_class(name: str) -> type[Pass]:
    """`fold_constants` is the class FoldConstants in the file of that name."""
    return getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))


__all__ = ["NAMES", "Outcome", "Pass", "Run", "option", "pass_class"]
