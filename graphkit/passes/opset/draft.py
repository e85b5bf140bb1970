"""A copy of a node that the steps between opsets edit, and the table of those steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, dtypes
from graphkit.ir.node import encode_attribute
from graphkit.ir.to_proto import write_node
from graphkit.ops.values import array


class Draft:
    """A node on its way to the opset `target`, with the nodes that it has come to need around it."""

    def __init__(self, node: Node, target: int) -> None:
        self.node, self.target = node, target
        self.proto = NodeProto()
        write_node(node, self.proto)
        self.before: list[NodeProto] = []
        self.after: list[NodeProto] = []

    def get(self, name: str, default: Any = None) -> Any:
        found = next((helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name), default)
        return found.decode() if isinstance(found, bytes) else found

    def set(self, name: str, value: object) -> None:
        """`None` removes the attribute."""
        for index in reversed(range(len(self.proto.attribute))):
            if self.proto.attribute[index].name == name:
                del self.proto.attribute[index]
        if value is not None:
            self.proto.attribute.append(encode_attribute(name, value))

    def pop(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        self.set(name, None)
        return value

    def input(self, index: int) -> str:
        return self.proto.input[index] if index < len(self.proto.input) else ""

    def set_input(self, index: int, name: str) -> None:
        names = [*self.proto.input, *[""] * (index + 1 - len(self.proto.input))]
        names[index] = name
        while names and not names[-1]:
            names.pop()
        self.proto.input[:] = names

    def pop_input(self, index: int, what: str) -> Array | None:
        """The elements of an input that the older operator wants as an attribute."""
        name = self.input(index)
        self.set_input(index, "")
        if not name:
            return None
        value = next(each for each in self.node.inputs if each.name == name)
        try:
            if value.is_fixed:
                return array(value)
        except Unknown:
            pass
        raise Unsupported(f"its {what} would have to be constant")

    def fresh(self, suffix: str) -> str:
        return self.node.graph.fresh_name(f"{self.node.label}_{suffix}")

    def prepend(self, op: str, *inputs: str, **attrs: Any) -> str:
        name = self.fresh(op)
        self.before.append(helper.make_node(op, inputs, [self.fresh(f"{op}_output")], name, **attrs))
        return self.before[-1].output[0]

    def append(self, op: str, *more_inputs: str, **attrs: Any) -> None:
        """Pass the first output through one more node."""
        result, self.proto.output[0] = self.proto.output[0], self.fresh("inner")
        self.after.insert(
            0, helper.make_node(op, [self.proto.output[0], *more_inputs], [result], self.fresh(op), **attrs)
        )

    def constant(self, data: object, dtype: int = dtypes.INT64) -> str:
        if not dtype:
            raise Unsupported("the type of its input is unknown")
        with np.errstate(over="ignore"):
            elements = np.asarray(data).astype(dtypes.to_numpy(dtype))
        return self.prepend("Constant", value=numpy_helper.from_array(elements))

    def axis(self, axis: int, added: int = 0) -> int:
        """`axis` counted from the front."""
        return axis if axis >= 0 else axis + self.node.input(0).rank + added


Step = Callable[[Draft, bool], None]  # the flag: whether the way is up
STEPS: dict[tuple[str, int], Step] = {}  # by operator, and the opset that changed it


def step(version: int, ops: str) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.update({(op, version): function for op in ops.split()})
        return function

    return register


def move(draft: Draft, up: bool, name: str, index: int, dtype: int = dtypes.INT64, *, is_list: bool = True) -> None:
    """The attribute `name` became an input."""
    if up:
        if (value := draft.pop(name)) is not None:
            draft.set_input(index, draft.constant(value, dtype))
    elif (data := draft.pop_input(index, name)) is not None:
        numbers = data.astype(np.int64 if dtype == dtypes.INT64 else np.float64).ravel().tolist()
        draft.set(name, (numbers if is_list else numbers[0]) if numbers else None)
