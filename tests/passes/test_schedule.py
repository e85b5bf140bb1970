"""`schedule` against a search of every order."""

from functools import cache

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.passes.schedule import Schedule
from tests.analysis.planning.branching import branching_model
from tests.helpers import at, parsed, random, rewritten, run_onnx


def lowest_peak(model):
    """The least peak over all orders, with the sizes from ONNX's own inference."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    size = {info.name: 4 * np.prod([dim.dim_value for dim in info.type.tensor_type.shape.dim]) for info in infos}
    nodes = [({name for name in node.input if name in size}, node.output[0]) for node in graph.node]

    @cache
    def rest(made):
        waiting = [(reads, result) for reads, result in nodes if result not in made]
        needed = {info.name for info in graph.output}.union(*(reads for reads, _ in waiting))
        alive = sum(size[name] for name in made & needed)
        ready = [result for reads, result in waiting if reads <= made]
        return min((max(alive + size[result], rest(made | {result})) for result in ready), default=0)

    return rest(frozenset({"x"}))


def peak(model):
    return graphkit.analyze(model).total(metric="peak_activation_bytes")


def branches(count, rows=1):
    wide = " ".join(f"a{n} = MatMul(x, w{n})" for n in range(count))
    narrow = " ".join(f"b{n} = ReduceSum(a{n})" for n in range(count))
    nodes = f"{wide} {narrow} y = Sum({', '.join(f'b{n}' for n in range(count))})"
    return parsed(
        f"g (float[{rows},4] x) => (z) {{ {nodes} z = Neg(y) }}", **{f"w{n}": random(4, 99 + n) for n in range(count)}
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_small_graph_gets_its_best_order(seed):
    model = branching_model(seed, 14)
    scheduled, result = rewritten(model, Schedule())
    assert peak(scheduled) == lowest_peak(model) and "no order can beat" in result.steps[0].summary
    assert result.steps[0].changed == (peak(scheduled) < peak(model))


@pytest.mark.parametrize("seed", range(3))
def test_a_long_graph_keeps_its_results_and_its_peak_does_not_rise(seed):
    model, feeds = branching_model(seed, 250), {"x": random(1, 32)}
    scheduled, _ = rewritten(model, Schedule())
    onnx.checker.check_model(scheduled)
    assert peak(scheduled) < peak(model)
    assert all(map(np.array_equal, run_onnx(scheduled, feeds), run_onnx(model, feeds)))


def test_each_of_many_branches_is_finished_before_the_next():
    assert peak(rewritten(branches(200), Schedule())[0]) <= 4 * (4 + 298 + 200)


def test_open_sizes_get_an_order_that_is_no_worse_for_any():
    model = branches(3, "n")
    before, after = peak(model), peak(rewritten(model, Schedule())[0])
    assert all(at(after, n=n) < at(before, n=n) / 2 for n in (1, 7, 1000))


def test_an_order_that_may_be_worse_is_not_taken():
    text = """g (float[n] p, float[m] q) => (c, d) { a = Concat <axis = 0> (p, p) c = ReduceSum(a)
        b = Concat <axis = 0> (q, q, q) d = ReduceSum(b) }"""
    before, after = peak(parsed(text)), peak(rewritten(parsed(text), Schedule())[0])
    assert all(at(after, n=n, m=m) <= at(before, n=n, m=m) for n in (1, 50, 900) for m in (1, 50, 900))


def test_a_body_is_scheduled_and_a_weight_is_prepared_before_its_user():
    text = """g (float[1,4] x, bool c) => (y) { y = If(c) <else_branch = e () => (v) { v = ReduceSum(x) },
        then_branch = t () => (u) { k = Neg(w) a = MatMul(x, w) b = MatMul(x, k) p = ReduceMax(a) q = ReduceMax(b)
        u = Add(p, q) }> }"""
    model = parsed(text, w=random(4, 99))
    scheduled, _ = rewritten(model, Schedule())
    feeds = {"x": random(1, 4), "c": np.array(True)}
    assert peak(scheduled) < peak(model) and np.array_equal(run_onnx(scheduled, feeds)[0], run_onnx(model, feeds)[0])
