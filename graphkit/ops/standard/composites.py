"""Operators that have the shapes and the cost of the function body by which ONNX defines them."""

from graphkit.ops import Composite, op


@op("CausalConvWithState", "GroupedMatMul", "LinearAttention")
class DefinedByBody(Composite):
    pass
