"""A copy of a node that the adapters edit on its way to another opset, and the table of those adapters."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, dtypes
from graphkit.ir.node import encode_attribute
from graphkit.ops.schema import node_proto
from graphkit.ops.values import array

TO_THE_END = 2**63 - 1  # as the end of a slice


class Draft:
    """A node on its way to the opset `target`. The nodes that are added around it are written in that opset."""

    def __init__(self, node: Node, target: int) -> None:
        self.node, self.target = node, target
        self.proto = node_proto(node)
        self.before: list[NodeProto] = []
        self.after: list[NodeProto] = []
        self.is_finished = False  # Whether the node itself is in the target opset, so that no more adapters apply.
        self._constants: dict[str, Array] = {}

    def protos(self) -> list[NodeProto]:
        """All its nodes in running order, without the constants that a later adapter made into attributes."""
        protos = [*self.before, self.proto, *self.after]
        unused = self._constants.keys() - {name for proto in protos for name in proto.input}
        return [proto for proto in protos if proto.output[0] not in unused]

    # The node itself

    def get(self, name: str, default: Any = None) -> Any:
        found = next((helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name), default)
        return found.decode(errors="replace") if isinstance(found, bytes) else found

    def set(self, name: str, value: object) -> None:
        """Set an attribute or, with `None`, remove it."""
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

    def elements(self, index: int) -> Array | None:
        """An input's elements, if they are the same on every run."""
        name = self.input(index)
        value = next((each for each in self.node.reads() if each.name == name), None)
        if value is None:
            return self._constants.get(name)
        if value.dims == (0,):
            return np.empty(0, np.int64)
        with suppress(Unknown):
            data = array(value)
            if data.dtype != object or all(isinstance(each, int | float) for each in data.flat):
                return data
        return None

    def pop_input(self, index: int, what: str) -> Array | None:
        """Remove an input that the older operator takes as an attribute, and return its elements."""
        data = self.elements(index)
        if data is None and self.input(index):
            raise Unsupported(f"its {what} would have to be constant")
        self.set_input(index, "")
        return data

    def become(self, op: str, *inputs: str, **attrs: Any) -> None:
        """Make the node another operator of the target opset. It keeps its name, metadata and outputs."""
        self.proto.op_type, self.proto.input[:], self.is_finished = op, inputs, True
        del self.proto.attribute[:]
        for name, value in attrs.items():
            self.set(name, value)

    def axis(self, axis: int, added: int = 0) -> int:
        """`axis` counted from the front, in a tensor with `added` more axes than the first input."""
        return axis if axis >= 0 else axis + self.node.input(0).rank + added

    # The nodes around it

    def fresh(self, suffix: str) -> str:
        return self.node.graph.fresh_name(f"{self.node.label}_{suffix}")

    def prepend(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Add a node before this one, and return the name of its output."""
        self.before.append(helper.make_node(op, inputs, [self.fresh(f"{op}_output")], self.fresh(op), **attrs))
        return self.before[-1].output[0]

    def append(self, op: str, *more_inputs: str, **attrs: Any) -> None:
        """Pass the first output through one more node, after those that were appended before."""
        last = self.after[-1] if self.after else self.proto
        result, last.output[0] = last.output[0], self.fresh(f"{last.op_type}_output")
        self.after.append(helper.make_node(op, [last.output[0], *more_inputs], [result], self.fresh(op), **attrs))

    def constant(self, data: object, dtype: int = dtypes.INT64) -> str:
        if not dtype:
            raise Unsupported("the type of its input is unknown")
        with np.errstate(over="ignore"):
            elements = np.asarray(data).astype(dtypes.to_numpy(dtype))
        name = self.prepend("Constant", value=numpy_helper.from_array(elements))
        self._constants[name] = elements
        return name

    def like_input(self, data: object) -> str:
        """A constant of the first input's type."""
        return self.constant(data, self.node.input(0).dtype)

    def unsqueezed(self, name: str, axes: Sequence[int]) -> str:
        if self.target >= 13:
            return self.prepend("Unsqueeze", name, self.constant(axes))
        return self.prepend("Unsqueeze", name, axes=axes)

    def size_of_input(self, axis: int, *, as_vector: bool = False) -> str:
        """The size of one axis of the first input, as the model computes it when it runs."""
        index = self.constant([self.axis(axis)] if as_vector else self.axis(axis))
        return self.prepend("Gather", self.prepend("Shape", self.input(0)), index)


Adapter = Callable[[Draft, bool], None]  # The flag says whether the way is up.
ADAPTERS: dict[tuple[str, int], Adapter] = {}  # by operator, and the opset that changed it


def adapter(version: int, ops: str) -> Callable[[Adapter], Adapter]:
    """Register a function that takes these operators from opset `version - 1` to `version`, and back."""

    def register(function: Adapter) -> Adapter:
        ADAPTERS.update({(op, version): function for op in ops.split()})
        return function

    return register


def move_attribute(
    draft: Draft, up: bool, name: str, index: int, dtype: int = dtypes.INT64, *, is_list: bool = True
) -> None:
    """Adapt to a change in which the attribute `name` became the input `index`."""
    if up:
        if (value := draft.pop(name)) is not None:
            draft.set_input(index, draft.constant(value, dtype))
    elif (data := draft.pop_input(index, name)) is not None:
        numbers = data.astype(np.int64 if dtype == dtypes.INT64 else np.float64).ravel()
        with np.errstate(over="ignore"):
            if dtype == dtypes.DOUBLE and not np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True):
                raise Unsupported(f"its {name} would be rounded to float32")
        draft.set(name, (numbers.tolist() if is_list else numbers[0].item()) if numbers.size else None)
