"""The copies between host and device that ONNX Runtime adds where two providers meet, in the standard's domain."""

from onnx import FunctionProto

from graphkit.ir import Node
from graphkit.ops import op
from graphkit.ops.builder import decomposed
from graphkit.ops.standard.layout import Identity
from graphkit.symbolic import Dim


@op("MemcpyFromHost", "MemcpyToHost", domain="")
class Memcpy(Identity):
    is_view = False

    def traffic(self, node: Node) -> Dim:
        return 2 * node.output.nbytes

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(node, lambda op, x: op.Identity(x), opset=1)
