"""Standard operators, as ONNX Runtime offered them before the standard did, or with types that it lacked."""

from typing import Any

from onnx import FunctionProto

from graphkit.ir import Node, dtypes
from graphkit.ops import Operator
from graphkit.ops.builder import decomposed
from graphkit.ops.standard import layout, quantization, sampling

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


@microsoft("GridSample")
class GridSample(Backport, sampling.GridSample):
    def since(self, node: Node) -> int:
        return 16

    def attributes(self, node: Node, opset: int) -> dict[str, Any]:
        mode = node.attrs.get("mode", "bilinear")
        return node.attrs | {"mode": _NEWER_MODES.get(mode, mode) if opset >= 20 else mode}
