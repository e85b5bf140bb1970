"""PyTorch's grid_sample, with its modes as numbers."""

from typing import ClassVar

from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Factors, check_rank, equate
from graphkit.ops.builder import Builder, Traced, constant, converted, decomposed, type_of
from graphkit.ops.standard.sampling import flops_per_sample

from .plugin import Plugin

_MODES = ("linear", "nearest", "cubic")
_MODES_BEFORE_OPSET_20 = {"linear": "bilinear", "nearest": "nearest", "cubic": "bicubic"}
_PADDINGS = ("zeros", "border", "reflection")


def numbered(node: Node, attribute: str, meanings: tuple[str, ...]) -> str:
    number = node.attrs.get(attribute, 0)
    if number not in range(len(meanings)):
        raise Unknown(f"its {attribute} is {number!r}, not a number from 0 to {len(meanings) - 1}")
    return meanings[int(number)]


class GridSampler(Plugin):
    arity = (2, 2)
    attributes: ClassVar = {"align_corners": int}
    is_channel_first = False  # the grid is [N,2,Ho,Wo] rather than [N,Ho,Wo,2]
    span = 1  # the grid runs from -span to span

    def shape(self, node: Node) -> Shape:
        x = check_rank(node.inputs[0], 4, 5)
        batch, *sizes = check_rank(node.inputs[1], len(x))
        equate(sizes.pop(0 if self.is_channel_first else -1), len(x) - 2, "the grid's coordinates and the spatial axes")
        return (equate(x[0], batch, "the batch sizes"), x[1], *sizes)

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over all spatial axes. A grid that is not in -1..1 is scaled."""
        per_sample = flops_per_sample(numbered(node, "interpolation_mode", _MODES), node.output.rank - 2)
        other: list[Factors] = [{"|Y|": node.output.size, "FLOPs per sample": per_sample}]
        return Cost(other=other if self.span == 1 else [*other, {"|grid|": node.inputs[1].size}])

    def decompose(self, node: Node) -> FunctionProto:
        rank, dtype, mode = node.inputs[0].rank, type_of(node.inputs[0]), numbered(node, "interpolation_mode", _MODES)
        if (rank, mode) == (5, "cubic"):
            raise Unsupported("cubic sampling is not defined for volumes")
        attrs = {
            "mode": mode if rank == 5 else _MODES_BEFORE_OPSET_20[mode],
            "padding_mode": numbered(node, "padding_mode", _PADDINGS),
            "align_corners": int(bool(node.attrs.get("align_corners"))),
        }

        def body(op: Builder, x: Traced, grid: Traced) -> Traced:
            grid = converted(op, grid, type_of(node.inputs[1]), dtype)
            if self.is_channel_first:
                grid = op.Transpose(grid, perm=[0, *range(2, rank), 1])
            return op.GridSample(x, grid if self.span == 1 else op.Div(grid, constant(op, self.span, dtype)), **attrs)

        return decomposed(node, body, opset=20 if rank == 5 else 16, is_pinned=True)
