import numpy as np
import pytest

from graphkit.passes.simplify import Simplify
from tests.helpers import parsed, random, rewritten
from tests.passes.rules.checking import bodies, checked, left, ops


def choice(outputs, condition, then, otherwise, results="float[N] r"):
    return f"""{outputs} = If({condition}) <
        then_branch = t () => ({results}) {{ {then} }}, else_branch = e () => ({results}) {{ {otherwise} }}>"""


@pytest.mark.parametrize(("condition", "kept"), [(True, "Exp"), (False, "Neg")])
def test_a_constant_condition_leaves_one_branch(condition, kept):
    assert (
        left(f"g (float[N] x) => (float[N] y) {{ {choice('y', 'c', 'r = Exp(x)', 'r = Neg(x)')} }}", c=condition)
        == kept
    )


def test_a_condition_on_the_rank_is_constant():
    test = "s = Shape(x) n = Size(s) c = Equal(n, one)"
    assert (
        left(f"g (float[N] x) => (float[N] y) {{ {test} {choice('y', 'c', 'r = Exp(x)', 'r = Neg(x)')} }}", one=1)
        == "Exp"
    )


def test_a_guard_against_empty_inputs_stays():
    guard = choice("y", "c", "r = Constant<value_floats=[7.0]>()", "r = ReduceMax(x)", "float[1] r")
    text = f"g (float[N] x) => (float[1] y) {{ n = Size(x) c = Equal(n, zero) {guard} }}"
    assert left(text, sizes=(0, 1, 3), zero=0) == "Size Equal If"


def test_inlined_names_yield_to_those_of_the_graph():
    first = choice("a", "yes", "[n] v = Exp(x) r = Sin(v)", "r = Neg(x)")
    second = choice("b", "yes", "[n] v = Cos(a) r = Tanh(v)", "r = Neg(x)")
    third = choice("c", "flag", "v = Abs(b) r = Add(v, a)", "r = Neg(b)")
    text = f"g (float[N] x, bool flag) => (float[N] v) {{ {first} {second} {third} [n] v = Sub(c, a) }}"
    nodes = checked(parsed(text, yes=True)).graph.node
    assert [node.op_type for node in nodes] == ["Exp", "Sin", "Cos", "Tanh", "If", "Sub"]
    assert [node.op_type for node in nodes if node.name == "n"] == ["Sub"]


def test_a_bodys_input_does_not_capture_an_outer_tensor_of_its_name():
    text = """g (float[N] x) => (float[N] y) {
        same = Identity(x) start = Exp(x)
        y = Loop(trips, yes, start) <body = b (int64 i, bool go, float[N] x) => (bool more, float[N] w) {
            more = Identity(go) w = Sub(x, same) }> }"""
    assert left(text, trips=2, yes=True) == "Exp Loop"


def test_a_branch_that_gives_one_tensor_twice_or_an_outer_one():
    then, otherwise = "p = Exp(x) q = Identity(p) r = Identity(x)", "p = Neg(x) q = Abs(x) r = Sin(x)"
    node = choice("a, b, c", "yes", then, otherwise, "float[N] p, float[N] q, float[N] r")
    text = f"g (float[N] x) => (float[N] a, float[N] b, float[N] c) {{ {node} }}"
    assert left(text, yes=True) == "Exp Identity Identity"


def test_rules_work_inside_branches_and_reuse_only_what_is_in_scope():
    node = choice("b", "flag", "e = Exp(x) i = Identity(e) r = Sin(i)", "e = Exp(x) r = Sin(e)")
    text = f"g (float[N] x, bool flag) => (float[N] y) {{ a = Exp(x) {node} c = Sin(a) y = Add(b, c) }}"
    result = checked(parsed(text))
    assert ops(result) == ["Exp", "If", "Sin", "Add"]
    assert [ops(body) for body in bodies(result.graph.node[1])] == [["Sin"], ["Sin"]]


def test_a_tensor_that_a_branch_captures_is_not_fused_away():
    node = choice("z", "flag", "r = Exp(a)", "r = Neg(a)", "float[2,3] r")
    text = f"g (float[2,4] x, bool flag) => (float[2,3] y, float[2,3] z) {{ a = MatMul(x, w) y = Add(a, b) {node} }}"
    assert left(text, w=random(4, 3), b=random(3)) == "MatMul Add If"


def test_outputs_that_nothing_reads_leave_a_chain_of_ifs():
    both = "float[N] p, float[N] q"
    links = [
        choice(f"a{i + 1}, b{i + 1}", "flag", f"p = Sin(a{i}) q = Cos(b{i})", f"p = Neg(a{i}) q = Abs(b{i})", both)
        for i in range(3)
    ]
    result = checked(parsed(f"g (float[N] a0, float[N] b0, bool flag) => (float[N] a3) {{ {' '.join(links)} }}"))
    assert [ops(body) for node in result.graph.node for body in bodies(node)] == [["Sin"], ["Neg"]] * 3


def test_folding_inside_a_branch_at_ir_3():
    then = "one = Constant<value=float[1] {1.5}>() two = Add(one, one) r = Mul(x, two)"
    text = f"g (float[N] x, bool flag) => (float[N] y) {{ {choice('y', 'flag', then, 'r = Neg(x)')} }}"
    assert ops(bodies(checked(parsed(text, opset=8, ir_version=3)).graph.node[0])[0]) == ["Mul"]


def test_the_body_of_an_unknown_operator_is_left_alone():
    text = """g (float[N] x) => (float[N] y) {
        y = acme.Repeat(x) <body = b (float[N] v) => (float[N] w) { i = Identity(v) w = Mul(i, one) }> }"""
    model = parsed(text, domains={"acme": 1}, one=np.float32(1))
    assert rewritten(model, Simplify())[0].graph.node == model.graph.node
