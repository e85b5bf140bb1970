"""ONNX's reference implementation computes what has no value rule, but differs from runtimes in some corners."""

from collections.abc import Sequence
from typing import Any

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node
from graphkit.ops import Operator


class FoldedByReference(Operator):
    """An operator that is computed ahead only where the reference is known to agree with ONNX Runtime."""

    def reference_agrees(self, node: Node) -> bool:
        raise NotImplementedError

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        if not self.reference_agrees(node):
            raise Unsupported("ONNX's reference and ONNX Runtime may give different results for it")
        raise Unknown("it is left to ONNX's reference")


class NeverFolded(FoldedByReference):
    """An operator that is never computed ahead."""

    def reference_agrees(self, node: Node) -> bool:
        return False
