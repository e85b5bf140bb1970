"""Standard operators, as ONNX Runtime offered them before the standard did, or with types that it lacked."""

from typing import Any

from onnx import FunctionProto

from graphkit.ir import Node, dtypes
from graphkit.ops import Operator
from graphkit.ops.builder import Builder, Traced, converted, decomposed, type_of
from graphkit.ops.standard import indexing, joining, layout, quantization, sampling

from . import microsoft

_NEWER_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class Backport(Operator):
    def since(self, node: Node) -> int:
        """The first opset whose operator of this name can take its place."""
        raise NotImplementedError

    def attributes(self, node: Node, opset: int) -> dict[str, Any]:
        return node.attrs

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(
            node,
            lambda op, *inputs: getattr(op, node.op)(*inputs, **self.attributes(node, op.version)),
            self.since(node),
        )


class Rescaling(Backport):
    def since(self, node: Node) -> int:
        types = {node.inputs[0].dtype, node.output.dtype}
        return 13 if types <= {dtypes.FLOAT, dtypes.INT8, dtypes.UINT8, dtypes.INT32} else 21


@microsoft("QuantizeLinear")
class QuantizeLinear(Rescaling, quantization.QuantizeLinear):
    pass


@microsoft("DequantizeLinear")
class DequantizeLinear(Rescaling, quantization.DequantizeLinear):
    pass


@microsoft("Trilu")
class Trilu(Backport, layout.Rearrangement):
    def since(self, node: Node) -> int:
        return 14


@microsoft("GatherND")
class GatherND(indexing.GatherND):
    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, data: Traced, indices: Traced) -> Traced:
            return op.GatherND(data, converted(op, indices, type_of(node.inputs[1]), dtypes.INT64))

        return decomposed(node, body)


@microsoft("Pad")
class Pad(joining.Pad):
    def decompose(self, node: Node) -> FunctionProto:
        """Unlike the standard's, it takes pads of shape [1, 2 * rank] and a value of shape [1]."""

        def body(op: Builder, data: Traced, pads: Traced, value: Traced = None) -> Traced:
            return op.Pad(data, op.Reshape(pads, [-1]), value and op.Squeeze(value), **node.attrs)

        return decomposed(node, body)


@microsoft("GridSample")
class GridSample(Backport, sampling.GridSample):
    def since(self, node: Node) -> int:
        return 16

    def attributes(self, node: Node, opset: int) -> dict[str, Any]:
        mode = node.attrs.get("mode", "bilinear")
        return node.attrs | {"mode": _NEWER_MODES.get(mode, mode) if opset >= 20 else mode}
