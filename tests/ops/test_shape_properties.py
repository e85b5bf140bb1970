"""Seeded random nodes, whose shapes must be ONNX Runtime's: as numbers, and as formulas at the same size."""

from itertools import pairwise
from math import prod
from random import Random

import numpy as np
import pytest

from tests.helpers import single_node
from tests.ops.oracle import agrees_with_runtime

TRIALS = 60
AUTO_PADS = ["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def ints(items):
    return np.array(items, np.int64)


def draw(rng, count, low, high):
    return [rng.randint(low, high) for _ in range(count)]


def window(rng, kernel):
    axes, auto_pad = len(kernel), rng.choice(AUTO_PADS)
    attrs = {"strides": draw(rng, axes, 1, 4), "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        attrs["pads"] = [rng.randrange(size) for size in kernel * 2]
    if rng.random() < 0.4:
        attrs["dilations"] = draw(rng, axes, 1, 3)
    return attrs


def conv(rng):
    kernel, group = draw(rng, rng.randint(1, 3), 1, 4), rng.randint(1, 2)
    inputs = {"x": [2, 2 * group, *draw(rng, len(kernel), 1, 12)], "w": np.zeros([3 * group, 2, *kernel], np.float32)}
    return single_node("Conv", inputs, ["w"], opset=rng.choice([7, 11, 22]), group=group, **window(rng, kernel))


def conv_transpose(rng):
    kernel, group = draw(rng, rng.randint(1, 2), 1, 4), rng.randint(1, 2)
    attrs, sizes = window(rng, kernel), draw(rng, len(kernel), 1, 7)
    if rng.random() < 0.4:
        attrs["output_padding"] = [rng.randrange(stride) for stride in attrs["strides"]]
    if rng.random() < 0.2:
        attrs["output_shape"] = [size * stride for size, stride in zip(sizes, attrs["strides"], strict=True)]
    inputs = {"x": [2, 2 * group, *sizes], "w": np.zeros([2 * group, 3, *kernel], np.float32)}
    return single_node("ConvTranspose", inputs, ["w"], opset=rng.choice([7, 11, 22]), group=group, **attrs)


def pool(rng):
    kernel = draw(rng, rng.randint(1, 2), 1, 4)
    op, opset = rng.choice([("MaxPool", 10), ("MaxPool", 22), ("AveragePool", 11), ("AveragePool", 19), ("LpPool", 18)])
    attrs = window(rng, kernel) | {"kernel_shape": kernel, "ceil_mode": rng.randint(0, 1)}
    if "SAME" in attrs["auto_pad"]:  # the runtime pads as if undilated, against ONNX's node tests
        attrs.pop("dilations", None)
    dilations = attrs.get("dilations", [1, 1])
    sizes = [dilation * (size - 1) + rng.randint(1, 10) for size, dilation in zip(kernel, dilations, strict=False)]
    return single_node(op, {"x": [1, 2, *sizes]}, opset=opset, **attrs)


def slice_(rng):
    shape = draw(rng, 3, 0, 7)
    axes = rng.sample(range(3), rng.randint(1, 3))
    positions = [*range(-9, 10), -(2**63), 2**63 - 1, 2**31 - 1, -(2**31), 1 - 2**63, 10**9]
    starts, ends = ([rng.choice(positions) for _ in axes] for _ in range(2))
    if rng.random() < 0.15:
        return single_node("Slice", {"x": shape}, opset=9, starts=starts, ends=ends, axes=axes)
    given = {"starts": starts, "ends": ends, "axes": [axis - 3 * rng.randint(0, 1) for axis in axes]}
    given["steps"] = [rng.choice([1, 1, 2, 3, -1, -1, -2, -3]) for _ in axes]
    return single_node("Slice", {"x": shape} | {name: ints(items) for name, items in given.items()}, given)


def resize(rng):
    shape = [1, 2, *draw(rng, 2, 1, 45)]
    scales = np.array([1, 1, *rng.choices([0.25, 1 / 3, 0.5, 0.75, 1, 1.5, 2, 2.5, 3], k=2)], np.float32)
    how = {
        "mode": rng.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": rng.choice(
            ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
        ),
        "nearest_mode": rng.choice(["floor", "round_prefer_floor"]),
    }
    match rng.randrange(5):
        case 0:
            return single_node("Upsample", {"x": shape}, opset=7, scales=np.maximum(scales, 1).tolist())
        case 1:
            return single_node("Resize", {"x": shape, "scales": scales}, ["scales"], opset=10)
        case 2:
            return single_node("Resize", {"x": shape, "": None, "scales": scales[2:]}, ["scales"], axes=[3, 2])
        case 3:
            return single_node("Resize", {"x": shape, "": None, "scales": scales}, ["scales"], opset=13, **how)
    inputs = {"x": shape, "": None, " ": None, "sizes": ints(draw(rng, 2, 1, 45))}
    policy = rng.choice(["stretch", "not_larger", "not_smaller"])
    return single_node("Resize", inputs, ["sizes"], axes=[2, 3], keep_aspect_ratio_policy=policy, **how)


def reshape(rng):
    shape = draw(rng, rng.randint(0, 4), 0 if rng.random() < 0.2 else 1, 5)
    order = rng.sample(shape, len(shape)) if rng.random() < 0.5 else shape
    cuts = [0, *sorted(draw(rng, rng.randint(0, 3), 0, len(shape))), len(shape)]
    wanted = [prod(order[start:end]) for start, end in pairwise(cuts)]
    wanted = [
        0 if shape[axis : axis + 1] == [size] and rng.random() < 0.6 else size for axis, size in enumerate(wanted)
    ]
    if rng.random() < 0.6:
        wanted[rng.randrange(len(wanted))] = -1
    return single_node("Reshape", {"x": shape, "shape": ints(wanted)}, ["shape"], allowzero=int(rng.random() < 0.2))


def stretchable(rng, shape):
    return [rng.choice([size, size, 1]) for size in shape[rng.randint(0, len(shape)) :]]


def broadcasting(rng):
    full = draw(rng, rng.randint(0, 4), 0 if rng.random() < 0.2 else 1, 4)
    a, b, c = (stretchable(rng, full) for _ in range(3))
    match rng.randrange(4):
        case 0:
            return single_node(rng.choice(["Add", "Less", "Pow"]), {"a": a, "b": b})
        case 1:
            return single_node("Where", {"c": np.zeros(c, bool), "a": a, "b": b})
        case 2:
            return single_node("Expand", {"a": a, "shape": ints(b)}, ["shape"])
    return single_node("MatMul", {"a": rng.choice([[3], [*a, 2, 3]]), "b": rng.choice([[3], [*b, 3, 5]])})


def spectrum(rng):
    if rng.random() < 0.5:
        inputs = {"x": [2, rng.randint(8, 40), 1], "step": ints(rng.randint(1, 5)), "window": [rng.randint(2, 8)]}
        return single_node("STFT", inputs, ["step"], onesided=rng.randint(0, 1))
    inputs = {"x": [2, *draw(rng, 2, 2, 9), rng.randint(1, 2)]} | rng.choice([{}, {"n": ints(rng.randint(2, 12))}])
    attrs = {"axis": rng.choice([1, 2, -2]), "onesided": rng.randint(0, 1), "inverse": rng.randint(0, 1)}
    return single_node("DFT", inputs, ["n"], opset=17, **attrs)


@pytest.mark.parametrize("make", [conv, conv_transpose, pool, slice_, resize, reshape, broadcasting, spectrum])
def test_shapes_are_the_runtimes(make):
    rng = Random(make.__name__)
    ran = sum(agrees_with_runtime(make(rng)) for _ in range(TRIALS))
    assert ran > TRIALS // 2
