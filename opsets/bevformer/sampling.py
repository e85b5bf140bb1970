"""Grid sampling, rotation and deformable convolution."""

from functools import partial
from math import pi

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, check_rank, equate, op
from graphkit.ops.builder import (
    Builder,
    Size,
    Traced,
    as_scalar,
    constant,
    converted,
    count_to,
    decomposed,
    reshaped,
    sizes_of,
    type_of,
    vector,
)
from graphkit.ops.standard.sampling import flops_per_sample

from ..common.deformable_conv import ModulatedDeformConv
from ..common.grid_sampler import GridSampler, numbered
from ..common.plugin import Plugin


@op("ModulatedDeformableConv2dTRT", "ModulatedDeformableConv2dTRT2")
class ModulatedDeformableConv2d(ModulatedDeformConv):
    """The plugin reads its attributes as (w, h), but they are taken as the exporter writes them: (h, w)."""


@op("GridSampler2DTRT", "GridSampler2DTRT2", "GridSampler3DTRT", "GridSampler3DTRT2")
class WideGridSampler(GridSampler):
    is_channel_first = True
    span = 10


@op("RotateTRT", "RotateTRT2")
class Rotate(Plugin):
    """Turns an image [C,H,W] counter-clockwise by an angle in degrees, about a centre (x, y) in pixels."""

    arity = (3, 3)

    def shape(self, node: Node) -> Shape:
        image, angle, centre = node.inputs
        for value, size in ((angle, 1), (centre, 2)):
            if value.is_static:
                equate(value.size, size, f"{value.name!r} has the wrong number of elements:")
        return check_rank(image, 3)

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over both axes."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": flops_per_sample(_mode(node), 2)})

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(node, partial(_rotate, node), opset=16, is_pinned=True)


def _mode(node: Node) -> str:
    return numbered(node, "interpolation", ("bilinear", "nearest"))


def _rotate(node: Node, op: Builder, image: Traced, angle: Traced, centre: Traced) -> Traced:
    """The grid is computed in float32, since float16 cannot tell the pixels of a large image apart."""
    number = partial(constant, op, dtype=dtypes.FLOAT)
    _, height, width = sizes_of(op, image, node.inputs[0])
    radians = op.Mul(converted(op, angle, type_of(node.inputs[1]), dtypes.FLOAT), number(pi / 180))
    radians = reshaped(op, radians, 1)
    cos, sin = op.Cos(radians), op.Sin(radians)
    centre = reshaped(op, converted(op, centre, type_of(node.inputs[2]), dtypes.FLOAT), 2)
    centre_x, centre_y = (op.Gather(centre, constant(op, axis)) for axis in (0, 1))

    u = op.Sub(reshaped(op, _pixel_centres(op, width), 1, 1, width, 1), centre_x)
    v = op.Sub(reshaped(op, _pixel_centres(op, height), 1, height, 1, 1), centre_y)
    x = op.Sub(op.Add(op.Mul(u, cos), centre_x), op.Mul(v, sin))
    y = op.Add(op.Add(op.Mul(u, sin), centre_y), op.Mul(v, cos))
    fractions = [op.Div(at, as_scalar(op, size, dtypes.FLOAT)) for at, size in ((x, width), (y, height))]
    grid = op.Sub(op.Mul(op.Concat(*fractions, axis=3), number(2)), number(1))
    grid = converted(op, grid, dtypes.FLOAT, type_of(node.inputs[0]))
    batch = op.Unsqueeze(image, vector(op, 0))
    return op.Squeeze(op.GridSample(batch, grid, mode=_mode(node), padding_mode="zeros"), vector(op, 0))


def _pixel_centres(op: Builder, size: Size) -> Traced:
    return op.Add(op.Cast(count_to(op, as_scalar(op, size)), to=dtypes.FLOAT), constant(op, 0.5, dtypes.FLOAT))
