"""Stands between graphkit and a user's Operator class, so that a mistake names the file, the line and the method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Integral
from pathlib import Path
from typing import Any

from onnx import FunctionProto

from graphkit.errors import GraphkitError, Unknown, Unsupported
from graphkit.formats.python_file import blame
from graphkit.ir import Node
from graphkit.ops import Cost, Operator
from graphkit.ops.scripted import as_function
from graphkit.symbolic import Expr


def guard(operator: Operator, path: Path) -> None:
    """Wrap the user's methods, so that one that fails leaves its node uncounted or unchanged."""
    for name, check in _CHECKS.items():
        method = getattr(operator, name)
        if not getattr(method, "__module__", "").startswith("graphkit.") and not hasattr(method, "is_guarded"):
            setattr(operator, name, _guarded(name, method, check, path))


def _guarded(name: str, method: Callable[..., Any], check: Callable[[Any], Any], path: Path) -> Callable[..., Any]:
    refusal = Unsupported if name in ("value", "decompose") else Unknown

    @wraps(method)
    def rule(node: Node, *arguments: Any) -> Any:
        try:
            return check(method(node, *arguments))
        except GraphkitError:
            raise
        except Exception as error:
            raise refusal(f"the method `{name}` of {node.op!r} fails: {blame(path, error)}") from error

    vars(rule)["is_guarded"] = True  # one operator may have several names
    return rule


def _exact(count: Any) -> Any:
    """Convert a count to Python integers, since NumPy's integers overflow and floats round."""
    if isinstance(count, Integral | Expr):
        return count if isinstance(count, Expr) else int(count)
    if isinstance(count, Mapping):
        return {name: _exact(factor) for name, factor in count.items()}
    if isinstance(count, list | tuple):
        return [_exact(term) for term in count]
    if isinstance(count, float) and count.is_integer() and abs(count) < 2**53:
        return int(count)
    raise TypeError(f"a count must be an integer or a formula, not {count!r}; divide with //")


def _cost(cost: object) -> Cost:
    if not isinstance(cost, Cost):
        raise TypeError(f"it must return graphkit.Cost(macs=..., other=...), not {cost!r}")
    return replace(cost, macs=_exact(cost.macs), other=_exact(cost.other), activations=_exact(cost.activations or {}))


def _shapes(shapes: object) -> object:
    if not isinstance(shapes, Sequence):
        raise TypeError(f"it must return a tuple of sizes, or a list of such tuples, not {shapes!r}")
    return shapes


def _function(function: object) -> FunctionProto:
    if not isinstance(function, FunctionProto) and not hasattr(function, "to_function_proto"):
        raise TypeError(f"it must return an onnxscript function or a FunctionProto, not {function!r}")
    return as_function(function)


_CHECKS: Mapping[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("dtype", "infer", "value"), lambda result: result),
    "shape": _shapes,
    "cost": _cost,
    "traffic": _exact,
    "decompose": _function,
}
