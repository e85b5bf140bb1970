import numpy as np
import pytest
from onnx import helper

from graphkit.passes.simplify import Simplify
from tests.helpers import parsed, random, rewritten
from tests.passes.rules.checking import checked, left, ops


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ("Add(x, z)", "Add(z, x)", 1),
        ("Sub(x, z)", "Sub(z, x)", 2),
        ("Selu<alpha=2.0, gamma=3.0>(x)", "Selu<gamma=3.0, alpha=2.0>(x)", 1),
        ("Selu<alpha=2.0>(x)", "Selu<alpha=3.0>(x)", 2),
        ("Clip(x, limit)", 'Clip(x, "", limit)', 2),
    ],
)
def test_only_the_same_work_is_merged(first, second, count):
    text = f"g (float[N] x, float[N] z) => (float[?] y) {{ a = {first} b = {second} y = Concat<axis=0>(a, b) }}"
    assert len(left(text, limit=np.float32(0.5)).split()) == count + 1


def test_twins_that_are_all_outputs_keep_their_names():
    text = "g (float[N] x) => (float[N] a, float[N] b, float[N] c) { a = Exp(x) b = Exp(x) c = Exp(x) }"
    assert left(text) == "Exp Identity Identity"


def test_twins_with_several_outputs():
    text = """g (float[4] x) => (float[2] c, float[2] y) {
        a, b = Split<num_outputs=2>(x) c, d = Split<num_outputs=2>(x) e = Sub(a, d) y = Mul(e, b) }"""
    assert left(text) == "Split Sub Mul"


@pytest.mark.parametrize("side", [4, 600])
@pytest.mark.parametrize("last_differs", [False, True])
def test_initializers_are_merged_if_equal_to_the_last_byte(side, last_differs):
    v, w = random(side, side), random(side, side)
    w[-1, -1] += last_differs
    text = f"g (float[1,{side}] x) => (float[1,{side}] y) {{ a = MatMul(x, v) b = MatMul(x, w) y = Mul(a, b) }}"
    result = checked(parsed(text, v=v, w=w), sizes=(1,))
    assert len(result.graph.initializer) == ops(result).count("MatMul") == 1 + last_differs


def test_equal_bytes_of_another_sign_type_or_shape_stay_apart():
    text = """g (float[2] x, int32[2] i) => (float[2] a, float[2] b, float[1,2] c, int32[2] d) {
        a = Div(x, plus) b = Div(x, minus) c = Div(x, row) d = Mul(i, whole) }"""
    zeros = np.zeros(2, np.float32)
    model = parsed(text, plus=zeros, minus=-zeros, row=zeros[None], whole=zeros.astype(np.int32))
    assert len(checked(model).graph.initializer) == 4


def test_calls_of_a_function_that_draws_random_numbers_are_not_merged():
    model = parsed("g (float[4] x) => (float[4] y) { a = l.Noise(x) b = l.Noise(x) y = Sub(a, b) }", domains={"l": 1})
    draw = helper.make_node("RandomNormalLike", ["v"], ["w"])
    model.functions.append(helper.make_function("l", "Noise", ["v"], ["w"], [draw], [helper.make_opsetid("", 18)]))
    assert ops(rewritten(model, Simplify())[0]) == ["Noise", "Noise", "Sub"]
