"""Sequences and optional values."""

import numpy as np
import pytest

from graphkit.errors import ShapeError
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import at, parsed, random, rewritten, run_onnx
from tests.ops.oracle import agrees_with_runtime, report_of

STORED = {"w": random(4, 3), "three": np.int64(3), "one": np.int64(1), "last": np.int64(-1), "parts": np.array([2, 5])}


def model_of(body, inputs="float[7,4] x"):
    return parsed(f"g ({inputs}) => (y) {{ {body} }}", **{name: data for name, data in STORED.items() if name in body})


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence(x, three) y = SequenceAt(s, one)",
        "s = SplitToSequence(x, three) y = SequenceAt(s, last)",
        "s = SplitToSequence(x, three) y = ConcatFromSequence<axis=0>(s)",
        "s = SplitToSequence(x, parts) y = SequenceAt(s, one)",
        "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
        "s = SplitToSequence(x) t = SequenceErase(s) y = ConcatFromSequence<axis=1>(t)",
        "p = MatMul(x, w) s = SequenceConstruct(x, p) y = ConcatFromSequence<axis=1>(s)",
        "p = MatMul(x, w) s = SequenceConstruct(x, x) t = SequenceInsert(s, p, last) y = SequenceAt(t, one)",
        "p = MatMul(x, w) s = SequenceConstruct(x, x, p) t = SequenceErase(s, one) y = SequenceAt(t, one)",
        "s = SplitToSequence(x, three) n = SequenceLength(s) y = Range(one, n, one)",
        "o = Optional(x) p = OptionalGetElement(o) y = MatMul(p, w)",
    ],
)
def test_shapes_are_the_runtimes(body):
    assert agrees_with_runtime(model_of(body))


def test_a_map_runs_its_body_on_each_tensor():
    mapped = "t = SequenceMap(s) <body = b (float[?,4] a) => (float[?,3] p) { p = MatMul(a, w) }>"
    for split in ("SplitToSequence(x, parts)", "SplitToSequence(x)"):
        model = model_of(f"s = {split} {mapped} y = ConcatFromSequence<axis=0>(t)")
        assert agrees_with_runtime(model)
        assert report_of(model)["totals"]["macs"] == 7 * 4 * 3


def test_a_position_past_the_end_is_an_error():
    with pytest.raises(ShapeError, match="no position 3 in a sequence of 2"):
        report_of(model_of("s = SequenceConstruct(x, x) y = SequenceAt(s, three)"))


def test_whether_an_optional_input_is_given_is_a_symbol():
    body = """has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (p) { v = OptionalGetElement(o) p = MatMul(v, w) },
                     else_branch = b () => (q) { q = Constant<value = float[1,3] {0, 0, 0}>() }>"""
    report = report_of(model_of(body, "optional(float[7,4]) o"))
    (name,) = report["symbols"]
    assert [at(report["totals"]["macs"], **{name: given}) for given in (0, 1)] == [0, 7 * 4 * 3]


def test_folding_leaves_sequences_and_optionals_valid():
    model = model_of(
        "o = Optional(w) v = OptionalGetElement(o) s = SequenceConstruct(v, v) u = SequenceAt(s, one) y = MatMul(x, u)"
    )
    feeds = {"x": random(7, 4)}
    folded, _ = rewritten(model, FoldConstants(), InferShapes())
    np.testing.assert_array_equal(run_onnx(folded, feeds)[0], run_onnx(model, feeds)[0])
