import numpy as np
import pytest

import graphkit
from graphkit.analysis.cost.memory import highest
from graphkit.symbolic import Symbol, variable
from tests.helpers import at, parsed, random


def totals(text, values=None, **stored):
    return graphkit.analyze(parsed(text, **stored), values=values).to_dict()["totals"]


def test_the_documented_example():
    found = totals("g (float[batch,4] x) => (float[batch,3] y) { y = Gemm(x, w, b) }", w=random(4, 3), b=random(3))
    assert found == {
        "macs": "12*batch",
        "flops": "27*batch",
        "params": 15,
        "weight_bytes": 60,
        "peak_activation_bytes": "28*batch",
        "traffic_bytes": "28*batch + 60",
        "state_bytes": 0,
    }


def test_a_skip_connection_keeps_its_tensor_alive():
    chain = totals("g (float[10] x) => (float[10] y) { a = Relu(x) b = Relu(a) y = Relu(b) }")
    skip = totals("g (float[10] x) => (float[10] y) { a = Relu(x) b = Relu(a) y = Add(b, x) }")
    assert (chain["peak_activation_bytes"], skip["peak_activation_bytes"]) == (2 * 40, 3 * 40)


def test_an_output_lives_to_the_end():
    found = totals("g (float[10] x) => (float[10] a, float[10] y) { a = Relu(x) b = Relu(a) y = Relu(b) }")
    assert found["peak_activation_bytes"] == 3 * 40


def test_what_comes_from_weights_alone_is_no_activation():
    found = totals("g (float[1,8] x) => (float[1,100] y) { t = Transpose(w) y = MatMul(x, t) }", w=random(100, 8))
    assert found["peak_activation_bytes"] == 4 * (8 + 100)


@pytest.mark.parametrize(("values", "inner"), [(None, 400 + 4), ({"c": False}, 4), ({"c": True}, 400 + 4)])
def test_an_if_adds_the_larger_possible_branch(values, inner):
    text = """g (float[1] x, bool c) => (float[1] y) {
        y = If(c) <then_branch = t () => (float[1] r) { wide = Expand(x, n) r = ReduceSum(wide) },
                   else_branch = e () => (float[1] r) { r = Neg(x) }> }"""
    outer = 4 + 4 + (1 if values is None else 0)
    assert totals(text, values, n=np.array([100]))["peak_activation_bytes"] == outer + inner


def test_a_peak_formula_holds_where_different_nodes_win():
    text = "g (float[n,16] x) => (float[n,16] y) { t = Transpose(x) s = MatMul(x, t) y = ReduceSum(s) }"
    widening = """g (float[n,2] x) => (float y) {
        a = MatMul(x, w) r = ReduceSum(a, k) t = Transpose(r) y = Mul(r, t) }"""
    peak = totals(text)["peak_activation_bytes"]
    wide = totals(
        widening,
        w=random(2, 64),
        k=np.array([1]),
    )
    for n in (1, 5, 63, 64, 65, 1000):
        assert at(peak, n=n) == 4 * (32 * n + n * n)
        assert at(wide["peak_activation_bytes"], n=n) == 4 * max(66 * n, 2 * n + n * n)


def test_traffic_of_a_gather_and_of_relabelling():
    text = "g (int64[5] ids) => (float[40] y) { e = Gather(table, ids) s = Shape(e) y = Reshape(e, flat) }"
    assert totals(text, table=random(1000, 8), flat=np.array([-1]))["traffic_bytes"] == 5 * 8 + 2 * 5 * 8 * 4


def test_the_cache_is_the_outputs_that_come_back():
    text = """g (float[new,8] x, float[past,8] "past_key_values.0.key")
        => (float[?,8] "present.0.key", float[new,8] y) {
        "present.0.key" = Concat <axis = 0> ("past_key_values.0.key", x) y = Relu(x) }"""
    assert at(totals(text)["state_bytes"], new=3, past=10) == 13 * 8 * 4


@pytest.mark.parametrize("seed", range(20))
def test_pruning_never_changes_a_maximum(seed):
    rng = np.random.default_rng(seed)
    a, b = (variable(Symbol(name, low=1)) for name in "ab")
    terms = [1, a, b, a * b, a * a, (b + 1) // 2]
    options = [sum(int(rng.choice([0, 0, 4, 12, 900])) * term for term in terms) for _ in range(12)]
    peak = highest(options)
    for sizes in ({"a": i, "b": j} for i in (1, 2, 30, 5000) for j in (1, 3, 70, 9000)):
        assert at(peak, **sizes) == max(at(option, **sizes) for option in options)
