"""Plugins have no ONNX schema, so their base class refuses nodes with the wrong inputs or attribute types."""

from collections.abc import Mapping
from types import UnionType
from typing import Any, ClassVar

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Node
from graphkit.ops import Context, Operator

_REMEDY = "if it is another operator of this name, declare it with --ops FILE"


class Plugin(Operator):
    arity: ClassVar[tuple[int, int]]  # the least and the most inputs; only those past the least may be omitted
    attributes: ClassVar[Mapping[str, type | UnionType]] = {}

    def infer(self, node: Node, context: Context) -> None:
        least, most = self.arity
        if len(node.inputs) > most or not all(node.inputs_padded(least)):
            raise ShapeError(f"it takes {least}{f' to {most}' if most > least else ''} inputs; {_REMEDY}")
        for name, kind in self.attributes.items():
            if name in node.attrs and not isinstance(node.attrs[name], kind):
                raise ShapeError(f"its attribute {name!r} cannot be {node.attrs[name]!r}; {_REMEDY}")
        super().infer(node, context)


def required(node: Node, attribute: str) -> Any:
    if attribute not in node.attrs:
        raise Unknown(f"it lacks the attribute {attribute!r}")
    return node.attrs[attribute]
