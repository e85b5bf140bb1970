"""Formulas that grow without end, sizes that are built in, and counts that are whole despite a gap."""

import numpy as np
import pytest

import graphkit
from graphkit.errors import GraphkitWarning, ModelError, ShapeError, UsageError
from graphkit.passes.simplify import Simplify
from graphkit.symbolic import expr
from tests.helpers import at, parsed, random, rewritten, run_onnx

pytestmark = pytest.mark.filterwarnings("ignore:the input .* is stored as")

FIXED = "g (float[1,2,3] x) => (y) { y = Reshape(x, target) }"


@pytest.mark.parametrize("limit", [200, 500])
def test_ifs_that_each_may_double_a_size_leave_nodes_uncounted(monkeypatch, tmp_path, limit):
    monkeypatch.setattr(expr, "MAX_LENGTH", limit)  # The real limit takes seconds to reach.
    flags = ", ".join(f"bool c{i}" for i in range(12))
    steps = " ".join(
        f"""x{i + 1} = If(c{i}) <then_branch = t () => (a{i}) {{ a{i} = Concat<axis=0>(x{i}, x{i}) }},
            else_branch = e () => (b{i}) {{ r{i} = Relu(x{i}) b{i} = Add(r{i}, x{i}) }}>"""
        for i in range(12)
    )
    model = parsed(f"g (float[N,4] x0, {flags}) => (y) {{ {steps} y = MatMul(x12, w) }}", w=random(4, 4))
    report = rewritten(model, Simplify())[1].after
    assert report.status == "incomplete" and "its formula would hold more than" in str(report.to_dict()["uncounted"])
    for suffix in ("html", "dot", "csv"):
        graphkit.save(report, tmp_path / f"report.{suffix}")
    assert graphkit.analyze(model, values={f"c{i}": True for i in range(12)}, dims={"N": 1}).total() == 2**12 * 16


@pytest.mark.parametrize("is_chain", [False, True])
def test_the_sum_of_many_open_inputs_takes_few_proofs(monkeypatch, is_chain):
    def proof_steps(count):
        names, steps, prove = [f"x{i}" for i in range(count)], [], expr._never_negative
        chain = " ".join(f"s{i} = Add({f's{i - 1}' if i > 1 else 'x0'}, x{i})" for i in range(1, count))
        body = f"{chain} y = Relu(s{count - 1})" if is_chain else f"y = Sum({', '.join(names)})"
        model = parsed(f"g ({', '.join(f'float[?,4] {name}' for name in names)}) => (y) {{ {body} }}")
        with monkeypatch.context() as patch:
            patch.setattr(expr, "_never_negative", lambda *given: steps.append(1) or prove(*given))
            shape = rewritten(model, Simplify())[1].after.to_dict()["tensors"]["y"]["shape"]
        assert at(shape[0], **{f"{name}_0": 1 for name in names} | {"x3_0": 5}) == 5
        return len(steps)

    assert proof_steps(60) < 6 * proof_steps(10)


def test_a_peak_that_is_too_long_a_formula_is_a_lower_bound_until_sizes_are_given():
    chain = " ".join(f"s{i} = Add({f's{i - 1}' if i > 1 else 'x0'}, x{i})" for i in range(1, 160))
    graph = graphkit.load(parsed(f"g ({', '.join(f'float[?,4] x{i}' for i in range(160))}) => (s159) {{ {chain} }}"))
    assert "the peak memory is unknown" in " ".join(str(graphkit.analyze(graph)).split())
    sized = graphkit.analyze(graph, dims={f"x{i}_0": 1 for i in range(160)})
    assert sized.status == "exact" and sized.to_dict()["totals"]["peak_activation_bytes"] == 161 * 16


@pytest.mark.parametrize(("last", "is_whole"), [("y = Resize(s, , scales)", True), ("y = MatMul(s, w)", False)])
def test_macs_are_whole_if_no_uncounted_node_can_have_any(last, is_whole):
    text = f"g (float[N,4] x, int64[R] target) => (y) {{ h = MatMul(x, w) s = Reshape(h, target) {last} }}"
    report = graphkit.analyze(parsed(text, w=random(4, 4), scales=np.array([1, 2], np.float32)))
    (line,) = (line for line in str(report).splitlines() if line.startswith("MACs"))
    assert (report.status, str(report.total()), "at least" not in line) == ("incomplete", "16*N", is_whole)
    assert report.costs.is_lower_bound("flops")


@pytest.mark.parametrize("target", [0, 99, -1])
def test_a_cast_to_no_type_is_refused(target):
    with pytest.raises(ModelError, match=f"casts to {target}, which is no ONNX element type"):
        graphkit.analyze(parsed(f"g (float[2] x) => (y) {{ y = Cast<to={target}>(x) }}"))


def test_another_batch_on_a_batch_1_export_says_that_it_is_built_in():
    model = parsed(FIXED, target=np.array([1, 6]))
    for work in (graphkit.analyze, lambda model, **options: rewritten(model, Simplify(), **options)):
        with pytest.raises(ShapeError, match=r"batch size 1 .* is built into the model") as caught:
            work(model, shapes="8x2x3")
        assert "graphkit convert --dynamic-batch" in caught.value.hint


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (parsed(FIXED, target=np.array([1, 6])), "batch,2,3"),
        (parsed(FIXED, target=np.array([1, 6])), "1,height,width"),
        (parsed(FIXED.replace("[1,", "[N,"), target=np.array([1, 6])), "batch,2,3"),
        (parsed("g (float[4,3] x) => (y) { y = Add(x, w) }", w=random(4, 3)), "batch,3"),
    ],
)
def test_a_size_that_is_built_in_is_not_declared_open(tmp_path, model, shape):
    with pytest.raises(UsageError, match="cannot be left open"):
        rewritten(model, Simplify(), shapes=shape)
    with pytest.raises(UsageError, match="cannot be left open"):
        graphkit.save(graphkit.load(model, shapes=shape), tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_a_rewrite_says_which_named_size_it_took_for_a_number():
    model = parsed("g (float[N,6] x) => (y) { r = Reshape(x, target) y = Relu(r) }", target=np.array([1, 6]))
    assert "runs only with N=1" in " ".join(rewritten(model, Simplify())[1].steps[0].notes)


def test_a_size_that_can_be_opened_is():
    result, _ = rewritten(parsed(FIXED, target=np.array([-1, 6])), Simplify(), shapes="batch,2,3")
    assert run_onnx(result, {"x": random(5, 2, 3)})[0].shape == (5, 6)


def test_a_reshape_that_would_swallow_the_batch_is_pointed_out():
    with pytest.warns(GraphkitWarning, match="Reshape .* is fixed to the batch size 1"):
        rewritten(parsed(FIXED, target=np.array([1, -1])), Simplify(), shapes="batch,2,3")
