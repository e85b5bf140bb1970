"""Chains of Reshape, Transpose, Slice and Concat, and arithmetic on sizes."""

from itertools import product

import pytest
from onnx import numpy_helper

from tests.helpers import parsed
from tests.passes.rules.checking import bodies, checked, left, ops

END = 2**63 - 1
NUMBERS = {"i0": 0, "i1": 1, "v0": [0], "v1": [1], "v2": [2], "v4": [4], "m1": [-1], "end": [END]}
WITH_EMPTY = (0, 1, 2, 7)


def stored(model):
    return [numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer]


def test_a_computed_target_becomes_a_constant_and_the_model_stays_dynamic():
    text = """g (float[B,S,8] x) => (float[B,S,2,4] y) {
        s = Shape(x) b = Gather(s, i0) n = Gather(s, i1) bv = Unsqueeze(b, v0) nv = Unsqueeze(n, v0)
        t = Concat<axis=0>(bv, nv, v2, v4) y = Reshape(x, t) }"""
    result = checked(parsed(text, **NUMBERS), WITH_EMPTY)
    assert (ops(result), stored(result)) == (["Reshape"], [[0, 0, 2, 4]])


def test_a_product_of_sizes_becomes_minus_one():
    text = """g (float[B,S,4] x) => (float[?,4] y) {
        s = Shape(x) b = Gather(s, v0) n = Gather(s, v1) m = Mul(b, n) t = Concat<axis=0>(m, v4) y = Reshape(x, t) }"""
    assert stored(checked(parsed(text, **NUMBERS), WITH_EMPTY)) == [[-1, 4]]


def test_minus_one_is_not_put_beside_a_size_that_may_be_zero():
    text = """g (float[B,S,4] x) => (float[B,?] y) {
        s = Shape(x) b = Gather(s, v0) n = Gather(s, v1) m = Mul(n, v4) t = Concat<axis=0>(b, m) y = Reshape(x, t) }"""
    assert "Concat" in left(text, WITH_EMPTY, **NUMBERS)


def test_a_zero_in_a_target_keeps_its_meaning():
    text = "g (float[2,3,4] x) => (float[6,2,2] y) { a = Reshape(x, first) y = Reshape(a, second) }"
    result = checked(parsed(text, first=[6, 4], second=[0, 2, 2]))
    assert (ops(result), stored(result)) == (["Reshape"], [[6, 2, 2]])


@pytest.mark.parametrize(
    ("nodes", "shape", "kept"),
    [
        ("a = Unsqueeze(x, v0) y = Unsqueeze(a, m1)", "1,N,1,M,1", "Unsqueeze"),
        ("a = Unsqueeze(x, v0) b = Squeeze(a, v0) y = Relu(b)", "N,1,M", "Relu"),
        ("a = Unsqueeze(x, v0) b = Squeeze(a, v2) y = Squeeze(b, v0)", "N,M", "Squeeze"),
        ("a = Transpose<perm=[1,0,2]>(x) y = Squeeze(a, v0)", "N,M", "Squeeze"),
        ("a = Transpose<perm=[2,1,0]>(x) y = Squeeze(a, v1)", "M,N", "Transpose Squeeze"),
        ("a = Flatten(x) y = Reshape(a, m1)", "?", "Reshape"),
        ("a = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[0,2,1]>(a)", "1,N,M", "Transpose"),
        ("a = Transpose(x) b = Transpose(a) y = Relu(b)", "N,1,M", "Relu"),
        ("a = Transpose(x) b = LeakyRelu<alpha=0.3>(a) y = Transpose(b)", "N,1,M", "LeakyRelu"),
        ("a = Transpose(x) b = Softmax(a) y = Transpose(b)", "N,1,M", "Transpose Softmax Transpose"),
        ("a = Gather<axis=2>(x, v0) y = Squeeze(a, v2)", "N,1", "Gather"),
        ("a = Gather<axis=2>(x, i0) y = Unsqueeze(a, v2)", "N,1,1", "Gather"),
        ("a = Gather<axis=2>(x, i0) y = Unsqueeze(a, v0)", "1,N,1", "Gather Unsqueeze"),
        ("a = ReduceSum<keepdims=0>(x, v2) y = Unsqueeze(a, m1)", "N,1,1", "ReduceSum"),
        ("a = ReduceMax(x, v0) y = Squeeze(a, v0)", "1,M", "ReduceMax"),
        ("a = ReduceSum<keepdims=0>(x, v2) y = Unsqueeze(a, v0)", "1,N,1", "ReduceSum Unsqueeze"),
        ("a = Concat<axis=2>(x, x) y = Concat<axis=-1>(a, x)", "N,1,?", "Concat"),
        ("a = Concat<axis=2>(x, x) y = Concat<axis=0>(a, a)", "?,1,?", "Concat Concat"),
        ("a = Slice(x, v0, v0, v1) b = Concat<axis=1>(a, x) y = Relu(b)", "N,1,M", "Relu"),
        ("a = Slice(x, v0, end, v2) y = Relu(a)", "N,1,M", "Relu"),
        ("y = Slice(x, m1, back, v2, m1)", "N,1,M", "Slice"),
        ("y = Slice(x, v0, v2, v0)", "?,1,M", "Slice"),
        ("a = Slice(x, v1, end, v0) y = Slice(a, v0, m1, m1)", "?,1,?", "Slice"),
    ],
)
def test_chains(nodes, shape, kept):
    assert left(f"g (float[N,1,M] x) => (float[{shape}] y) {{ {nodes} }}", back=[-END], **NUMBERS) == kept


def test_chains_where_settings_are_attributes():
    text = """g (float[4,6] x) => (float[1,1,2,3] y, float[4,2] p, float[4,4] q) {
        a = Slice<starts=[1], ends=[3], axes=[0]>(x) b = Slice<starts=[3], ends=[9], axes=[1]>(a)
        c = Unsqueeze<axes=[0]>(b) y = Unsqueeze<axes=[1]>(c)
        p = Slice<starts=[0], ends=[2], axes=[1]>(x) q = Slice<starts=[2], ends=[6], axes=[1]>(x) }"""
    assert left(text, opset=9) == "Split Slice Unsqueeze"


@pytest.mark.parametrize("size", ["7", "N"])
def test_two_slices_of_one_axis(size):
    cuts = [(1, END, 1), (0, -1, 1), (2, 5, 1), (-3, END, 1), (1, END, 2), (-1, -END, -1), (4, 2, 1)]
    nodes, outputs, numbers = [], [], {"v0": [0]}
    for index, pair in enumerate(product(cuts, cuts)):
        first, second = ([f"n{index}_{j}_{k}" for k in range(3)] for j in range(2))
        numbers |= {name: [number] for name, number in zip(first + second, pair[0] + pair[1], strict=True)}
        for source, result, (start, end, step) in (("x", f"a{index}", first), (f"a{index}", f"y{index}", second)):
            nodes.append(f"{result} = Slice({source}, {start}, {end}, v0, {step})")
        outputs.append(f"float[?] y{index}")
    model = parsed(f"g (float[{size}] x) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}", **numbers)
    direct = [node for node in checked(model, (1, 3, 9)).graph.node if node.input[0] == "x" and "y" in node.output[0]]
    assert len(direct) >= (7 if size == "N" else 12)


@pytest.mark.parametrize(("second_start", "kept"), [("v2", "Split Sub"), ("v1", "Slice Slice Sub")])
def test_slices_that_share_out_a_tensor_become_a_split(second_start, kept):
    end = "end" if second_start == "v2" else "m1"
    text = f"""g (float[N,4] x) => (float[N,2] y) {{
        b = Slice(x, {second_start}, {end}, v1) a = Slice(x, v0, v2, m1) y = Sub(a, b) }}"""
    assert left(text, WITH_EMPTY, **NUMBERS) == kept


@pytest.mark.parametrize(("order", "kept"), [("a, b", "Relu"), ("b, a", "Split Concat Relu")])
def test_joining_what_was_split(order, kept):
    text = f"""g (float[N,4] x) => (float[N,4] y) {{
        a, b = Split<axis=1, num_outputs=2>(x) c = Concat<axis=-1>({order}) y = Relu(c) }}"""
    assert left(text) == kept


def test_sizes_with_one_formula_are_computed_once():
    text = """g (float[N,4] x) => (int64[1] y) {
        s = Shape(x) a = Gather(s, v0) r = Relu(x) t = Transpose(r) u = Shape(t) b = Slice(u, v1, v2) y = Mul(a, b) }"""
    assert left(text, **NUMBERS) == "Shape Mul"


def test_sizes_from_different_data_are_not_equal():
    text = """g (float[N] x) => (int64[2] y) {
        r = Relu(x) a = NonZero(r) b = NonZero(x) s = Shape(a) t = Shape(b) y = Sub(s, t) }"""
    assert left(text, sizes=(7, 20)).count("Shape") == 2


def test_an_expand_to_sizes_that_it_has_needs_no_shape():
    text = """g (float[N,1] x) => (float[N,4] y) {
        s = Shape<end=1>(x) t = Concat<axis=0>(s, v4) y = Expand(x, t) }"""
    assert left(text, WITH_EMPTY, **NUMBERS) == "Expand"


def loop(step, result_shape):
    return f"""g (float[2,4] x) => (float[{result_shape}] y) {{
        y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[{result_shape}] v) => (bool more, float[?,?] w) {{
            more = Identity(go) {step} }}> }}"""


def test_sizes_that_no_trip_changes_fold_inside_a_loop():
    text = loop("s = Shape(v) n = Gather(s, i1) f = Cast<to=1>(n) w = Add(v, f)", "2,4")
    (body,) = bodies(checked(parsed(text, trips=3, yes=True, **NUMBERS)).graph.node[0])
    assert ops(body)[1:] == ["Add"]


def test_sizes_that_grow_from_trip_to_trip_stay():
    text = loop("s = Shape(v) n = Gather(s, i0) f = Cast<to=1>(n) a = Add(v, f) w = Concat<axis=0>(a, v)", "?,4")
    (body,) = bodies(checked(parsed(text, trips=3, yes=True, **NUMBERS)).graph.node[0])
    assert "Shape" in ops(body)
