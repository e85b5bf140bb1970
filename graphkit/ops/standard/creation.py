"""Operators that make a tensor from attributes, sizes or other tensors' shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from graphkit.errors import ShapeError, Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, Tensor, dtypes
from graphkit.ops import Context, Cost, Free, array, data_size, elements, op
from graphkit.ops.float_scaling import is_exact_in_float32
from graphkit.ops.values import object_array
from graphkit.symbolic import Dim, Ratio, ceil_div, maximum

_PLAIN_CONSTANTS = {"float": dtypes.FLOAT, "int": dtypes.INT64, "string": dtypes.STRING}


def constant_tensor(node: NodeProto) -> Tensor | None:
    """The tensor of a Constant node, or None if it refers to an attribute of the enclosing function."""
    for attribute in (each for each in node.attribute if not each.ref_attr_name):
        if attribute.name == "value":
            return Tensor(attribute.t)
        if attribute.name == "sparse_value":
            return Tensor(attribute.sparse_tensor)
        dtype = _PLAIN_CONSTANTS.get(attribute.name.removeprefix("value_").removesuffix("s"))
        if dtype is not None:
            given = helper.get_attribute_value(attribute)
            shape, items = ([len(given)], given) if isinstance(given, list) else ([], [given])
            return Tensor(helper.make_tensor("", dtype, shape, items))
    return None


@op("Constant")
class Constant(Free):
    def infer(self, node: Node, context: Context) -> None:
        output = node.outputs[0]
        if output.tensor is None:
            output.tensor = constant_tensor(node.proto)
        if output.tensor is None:
            raise ShapeError("it holds no value")
        output.dtype, output.dims = output.tensor.dtype, output.tensor.shape

    def traffic(self, node: Node) -> Dim:
        return 0


@op("ConstantOfShape")
class ConstantOfShape(Free):
    def dtype(self, node: Node) -> int:
        return node.attrs["value"].dtype if "value" in node.attrs else dtypes.FLOAT

    def shape(self, node: Node) -> Shape:
        return tuple(elements(node.inputs[0]))

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.full(inputs[0].tolist(), self.filling(node))

    def filling(self, node: Node) -> Array:
        return node.attrs["value"].array().reshape(()) if "value" in node.attrs else np.zeros((), np.float32)


class Inspection(Free):
    """Looks at its input's shape, and reads none of its elements."""

    settings = (0,)
    reads_elements = False
    takes_formulas = True

    def dtype(self, node: Node) -> int:
        return dtypes.INT64

    def traffic(self, node: Node) -> Dim:
        return 0


@op("Shape")
class ShapeOf(Inspection):
    def sizes(self, node: Node) -> Shape:
        return node.inputs[0].shape[node.attrs.get("start", 0) : node.attrs.get("end")]

    def shape(self, node: Node) -> Shape:
        return (len(self.sizes(node)),)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return object_array(self.sizes(node), node.output.shape)


@op("Size")
class Size(Inspection):
    def shape(self, node: Node) -> Shape:
        return ()

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return object_array([node.inputs[0].size], ())


@op("Range")
class Range(Free):
    has_macs = False
    settings = (0, 1, 2)
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        if node.inputs[0].dtype in dtypes.INTEGERS:
            start, limit, delta = (elements(value)[0] for value in node.inputs)
            return (maximum(0, ceil_div(limit - start, delta)),)
        try:
            first, last, step = (array(value).item() for value in node.inputs)
        except Unknown:
            return (data_size("length"),)
        if not any(isinstance(item, Ratio) for item in (first, last, step)):
            number = dtypes.PLAIN.get(node.inputs[0].dtype, np.dtype(np.float32)).type
            return (max(0, int(np.ceil(float(number(last) - number(first)) / step))),)
        return (maximum(0, ((Ratio.of(last) - Ratio.of(first)) / Ratio.of(step)).ceil()),)

    def unproved_axes(self, node: Node) -> list[int]:
        """The length of a float Range may depend on the precision in which a runtime divides."""
        if node.output.dtype in dtypes.INTEGERS:
            return []
        try:
            first, last, step = (array(value).item() for value in node.inputs)
        except Unknown:
            return []  # The length is a symbol already.
        if any(isinstance(item, Ratio) for item in (first, last, step)):
            return [] if all(map(is_exact_in_float32, (first, last, step))) else [0]
        kinds = (np.float64, np.float32, dtypes.to_numpy(node.output.dtype).type)
        lengths = {max(0, int(np.ceil((kind(last) - kind(first)) / kind(step)))) for kind in kinds}
        return [] if lengths == {node.output.size} else [0]

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        start, _, delta = (data.reshape(()) for data in inputs)
        count = int(node.output.size)
        if node.output.dtype in dtypes.INTEGERS:
            return start + delta * np.arange(count).astype(delta.dtype)
        if node.output.dtype not in (dtypes.FLOAT, dtypes.DOUBLE) or object in (start.dtype, delta.dtype):
            raise Unknown("a Range of this type, or over formulas, has no value rule")
        added = np.cumsum(np.append(start, np.full(count, delta)))[:count]
        multiplied = start + delta * np.arange(count, dtype=np.float64)
        if np.abs(added - multiplied).max(initial=0) > 4 * np.finfo(added.dtype).eps * np.abs(added).max(initial=0):
            raise Unsupported("some runtimes add a Range's steps one by one and some multiply, which differs here")
        return added

    def cost(self, node: Node) -> Cost:
        """Filling a tensor counts as moving data."""
        return Cost()


@op("EyeLike")
class EyeLike(Free):
    settings = (0,)

    def dtype(self, node: Node) -> int:
        return node.attrs.get("dtype") or node.inputs[0].dtype

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def traffic(self, node: Node) -> Dim:
        return node.output.nbytes
