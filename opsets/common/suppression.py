"""What the non-maximum suppression plugins share: outputs of a fixed size, and no decomposition."""

from typing import ClassVar

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node
from graphkit.ops import Cost

from .plugin import Plugin


class Suppression(Plugin):
    arity = (2, 3)
    attributes: ClassVar = {"keep_topk": int, "max_output_boxes": int}
    lacks = ("decompose",)

    def cost(self, node: Node) -> Cost:
        """One comparison per score. The overlap tests depend on the boxes, and are left out."""
        return Cost(other={"|scores|": node.inputs[1].size})

    def decompose(self, node: Node) -> FunctionProto:
        raise Unsupported("no standard operator selects, orders and pads boxes exactly as this plugin does")
