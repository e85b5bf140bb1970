import numpy as np
import pytest

from tests.helpers import random
from tests.passes.fusion.fusing import fused, model_of

HALVES = "x1, x2 = Split<axis=-1, num_outputs=2>(x);"
TURNED = HALVES + "y = Add(Mul(x, cos), Mul(Concat<axis=-1>(Neg(x2), x1), sin))"
DOUBLED = "angles = Concat<axis=-1>(a, a); cos = Cos(angles); sin = Sin(angles);"
PRODUCTS = "y1 = Sub(Mul(x1, c), Mul(x2, s)); y2 = Add(Mul(s, x1), Mul(c, x2));"
EVENS = "x1 = Slice(x, #[0], #[8], #[-1], #[2]); x2 = Slice(x, #[1], #[8], #[-1], #[2]);"
WOVEN = "y = Reshape(Concat<axis=-1>(Unsqueeze(y1, #[-1]), Unsqueeze(y2, #[-1])), Shape(x))"


@pytest.mark.parametrize(
    ("inputs", "body", "attrs"),
    [
        ("float[B,2,L,8] x, float[L,4] a", DOUBLED + TURNED, {}),
        ("float[B,2,L,8] x, float[B,1,L,4] a", DOUBLED + TURNED, {}),
        ("float[B,L,2,8] x, float[L,1,4] a", DOUBLED + TURNED, {"num_heads": 2}),
        ("float[L,B,2,8] x, float[L,1,1,4] a", DOUBLED + TURNED, {}),
        ("float[B,L,8] x, float[L,4] a", DOUBLED + TURNED, {"num_heads": 1}),
        ("float[B,2,L,8] x, float[2,L,4] a", DOUBLED + TURNED, {"num_heads": 1}),
        ("float[B,2,L,8] x, float[L,4] a", DOUBLED + TURNED.replace("Neg(x2), x1", "x2, Neg(x1)"), {}),
        ("float[B,2,L,8] x, float[L,4] c, float[L,4] s", HALVES + PRODUCTS + "y = Concat<axis=-1>(y1, y2)", {}),
        ("float[B,2,L,8] x, float[L,4] c, float[L,4] s", EVENS + PRODUCTS + WOVEN, {"interleaved": 1}),
        (
            "float[B,2,L,8] x, float[L,2] c, float[L,2] s",
            "x1, x2, rest = Split<axis=3>(x, #[2,2,4]);" + PRODUCTS + "y = Concat<axis=-1>(y1, y2, rest)",
            {"rotary_embedding_dim": 4},
        ),
    ],
)
def test_rotations(inputs, body, attrs):
    result = fused(model_of(inputs, body))
    assert result.attrs("RotaryEmbedding") == attrs and not result.ops.keys() & {"Add", "Sub", "Split"}


def test_lanes_in_front_of_the_turned_ones():
    body = "front, x1, x2 = Split<axis=3>(x, #[4,2,2]);" + PRODUCTS + "y = Concat<axis=-1>(front, y1, y2)"
    assert fused(model_of("float[B,2,L,8] x, float[L,2] c, float[L,2] s", body)).ops["RotaryEmbedding"] == 1


def test_complex_multiplication_with_one_table():
    parts = "p = Reshape(x, #[0,0,0,4,2]); x1 = Gather<axis=4>(p, zero); x2 = Gather<axis=4>(p, one);"
    parts += "c = Gather<axis=3>(table, zero); s = Gather<axis=3>(table, one);"
    model = model_of("float[B,L,2,8] x, float[L,1,4,2] table", parts + PRODUCTS + WOVEN, zero=0, one=1)
    assert fused(model).attrs("RotaryEmbedding") == {"interleaved": 1, "num_heads": 2}


@pytest.mark.parametrize("has_equal_halves", [True, False])
def test_stored_tables_are_compared(has_equal_halves):
    angles = np.concatenate([random(9, 4), random(9, 4, seed=int(not has_equal_halves))], axis=1)
    rows = "n = Shape<start=2, end=3>(x); cos = Slice(cosines, #[0], n); sin = Slice(sines, #[0], n);"
    model = model_of("float[B,2,L,8] x", rows + TURNED, cosines=np.cos(angles), sines=np.sin(angles))
    assert fused(model).ops["RotaryEmbedding"] == has_equal_halves


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[B,2,L,8] x, float[L,8] cos, float[L,8] sin", TURNED, "same angle"),
        ("float[B,2,L,8] x, float[L,4] a", DOUBLED + TURNED.replace("Neg(x2)", "x2"), "signs"),
        ("float[B,2,L,8] x, float[L,4] a", DOUBLED + TURNED.replace("Neg(x2), x1", "Neg(x1), x2"), ""),
        ("float[B,2,8,8] x, float[8,4] a", DOUBLED + TURNED.replace("axis=-1", "axis=2"), ""),
        ("float[1,2,L,8] x, float[2,1,L,4] a", DOUBLED + TURNED, "larger"),
    ],
)
def test_lookalikes_stay(inputs, body, reason):
    result = fused(model_of(inputs, body))
    assert not result.ops["RotaryEmbedding"] and reason in result.log
