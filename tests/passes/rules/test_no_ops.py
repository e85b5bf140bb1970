import numpy as np
import pytest

from tests.helpers import parsed
from tests.passes.rules.checking import checked, left, ops

STORED = {
    "zero": np.float32(0), "one": np.float32(1), "ones": np.ones(4, np.float32), "tall": np.ones((2, 1, 1), np.float32),
    "no_pads": [0, 0, 0, 0], "shift": [0, 1, 0, -1], "same": [0, 4], "once": [1, 1], "yes": True,
    "half": np.float32(0.5),
}  # fmt: skip


def around(nodes, shape="N,4"):
    return f"g (float[N,4] x) => (float[{shape}] y) {{ {nodes} y = Tanh(a) }}"


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Identity(x)",
        "a = Dropout(x, half)",
        "a, mask = Dropout(x)",
        "a = Reshape(x, same)",
        "a = Flatten(x)",
        "a = Expand(x, once)",
        "a = Tile(x, once)",
        "a = Pad(x, no_pads)",
        "a = Concat<axis=0>(x)",
        "a = Split<num_outputs=1>(x)",
        "a = Max(x)",
        "a = Add(zero, x)",
        "a = Sub(x, zero)",
        "a = Mul(ones, x)",
        "a = Div(x, one)",
        "a = Pow(x, one)",
        "s = Shape(x) z = ConstantOfShape(s) a = Add(x, z)",
        "n = Exp(x) a = Where(yes, x, n)",
        "n = Neg(x) a = Neg(n)",
        "a = Cast<to=1>(x)",
        "a = CastLike(x, one)",
        "a = Transpose<perm=[0,1]>(x)",
    ],
)
def test_a_node_that_does_nothing_goes(nodes):
    assert left(around(nodes), sizes=(1, 3), **STORED) == "Tanh"


@pytest.mark.parametrize(
    ("nodes", "shape", "kept"),
    [
        ("a = Sub(zero, x)", "N,4", "Sub"),
        ("a = Div(one, x)", "N,4", "Div"),
        ("a = Mul(x, tall)", "2,N,4", "Mul"),
        ("a = Pad(x, shift)", "N,4", "Pad"),
        ("a = Where(yes, one, x)", "N,4", "Where"),
        ("b, mask = Dropout(x) a = Where(mask, b, one)", "N,4", "Dropout Where"),
        ("r = Relu(x) a = Relu(r)", "N,4", "Relu"),
    ],
)
def test_a_near_miss_stays(nodes, shape, kept):
    assert left(around(nodes, shape), **STORED) == f"{kept} Tanh"


def test_adding_zeros_stays_if_it_may_stretch_a_dynamic_size():
    text = "g (float[N] x) => (float[3] y) { y = Add(x, zeros) }"
    assert left(text, sizes=(1, 3), zeros=np.zeros(3, np.float32)) == "Add"


def test_a_transpose_of_a_square_stays():
    assert left("g (float[3,3] x) => (float[3,3] y) { y = Transpose(x) }") == "Transpose"


@pytest.mark.parametrize(
    ("source", "middle", "target", "casts"),
    [
        ("float", 11, 1, 0),
        ("int32", 7, 1, 1),
        ("bool", 1, 7, 1),
        ("uint8", 1, 2, 0),
        ("float", 10, 1, 2),
        ("float", 7, 1, 2),
        ("int64", 11, 7, 2),
        ("int32", 1, 6, 2),
        ("int8", 2, 6, 2),
    ],
)
def test_casts_merge_only_if_the_first_loses_nothing(source, middle, target, casts):
    nodes = f"a = Cast<to={middle}>(x) b = Cast<to={target}>(a) y = Concat<axis=0>(b, b)"
    model = parsed(f"g ({source}[8] x) => (float[16] y) {{ {nodes} }}")
    model.graph.output[0].type.tensor_type.elem_type = target
    assert ops(checked(model)).count("Cast") == casts


def test_cast_like_of_a_constant_folds():
    assert left("g (float[N] x) => (float[N] y) { c = CastLike(two, x) y = Mul(x, c) }", two=2) == "Mul"
