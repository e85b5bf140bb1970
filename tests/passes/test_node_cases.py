"""ONNX's node tests, with their expected values, through `fold_constants` and `decompose`.

A pass gives the expected values or leaves the node alone. `declined/` lists every case that is left alone.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import graphkit
from graphkit.formats.onnx.writer import whole_proto
from graphkit.ops import schema
from graphkit.ops.standard.stable import has_stable_decomposition
from graphkit.passes.base import Run
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import run_onnx
from tests.ops.test_node_cases import as_array, cases, is_tensor, listed, prepared

DECLINED = Path(__file__).with_name("declined")
NOT_COMPARABLE = (
    "test_bernoulli",  # It is random.
    "test_range_bfloat16",  # Only ONNX's reference runs it, whose Loop stacks scalars as rows.
    "test_sce_small_loss",  # The runtime's own LogSoftmax rounds these losses to 0.
)


def tensor_cases():
    """The expanded cases are left out, since they repeat the primitives at great length."""
    for case in cases():
        inputs, outputs = ([as_array(data) for data in part] for part in case.data_sets[0])
        if "_expanded" not in case.name and all(map(is_tensor, (*inputs, *outputs))):
            yield case, inputs, outputs


def is_close(found, expected, case):
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind in "OU":
        return found.tolist() == expected.tolist()
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "iub":
        return np.array_equal(found, expected)
    # The expected 16-bit values were themselves rounded at every step.
    rounding = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 0)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, case.rtol, case.atol + max(rounding, 1e-6) * scale, equal_nan=True)


def folded(case):
    """The constants that the outputs have become, or None if a node is left."""
    graph = graphkit.load(prepared(case, most_stored=np.inf))
    FoldConstants(max_bytes=1 << 30).run(graph, Run())
    if any(node.op != "Constant" for node in graph):
        return None
    written = whole_proto(graph).graph
    constants = {node.output[0]: node.attribute[0].t for node in written.node}
    constants |= {tensor.name: tensor for tensor in written.initializer}
    return [numpy_helper.to_array(constants[value.name]) for value in graph.outputs]


def decomposed(case, inputs):
    """The decomposition's results, or None if the node is left."""
    graph, op = graphkit.load(case.model), case.model.graph.node[0].op_type
    Decompose(ops=(op,)).run(graph, Run())
    if any(node.op == op for node in graph):
        return None
    model = whole_proto(graph)
    onnx.checker.check_model(model, full_check=True)
    feeds = {info.name: np.asarray(data) for info, data in zip(model.graph.input, inputs, strict=True)}
    try:
        return run_onnx(model, feeds)
    except Exception:  # The runtime lacks the opset or a type, and its errors share no base class.
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(model).run(None, feeds)


def is_composite(case):
    if case.name.startswith(NOT_COMPARABLE):
        return False
    graph = graphkit.load(case.model)
    return len(graph.nodes) == 1 and any(schema.has_function_body(n) or has_stable_decomposition(n.op) for n in graph)


def assert_right_or_listed(results, listing):
    wrong, declined = [], []
    for case, found, expected in results:
        if found is None:
            declined.append(case.name)
        elif not all(is_close(a, b, case) for a, b in zip(found, expected, strict=True)):
            wrong.append(case.name)
    assert wrong == []
    assert sorted(declined) == listed(listing)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_folding_gives_the_expected_values():
    results = ((case, folded(case), outputs) for case, _, outputs in tensor_cases())
    assert_right_or_listed(results, DECLINED / "fold_constants.txt")


def test_decompositions_give_the_expected_values():
    composites = (each for each in tensor_cases() if is_composite(each[0]))
    results = ((case, decomposed(case, inputs), outputs) for case, inputs, outputs in composites)
    assert_right_or_listed(results, DECLINED / "decompose.txt")


def test_rewrites_were_reviewed_for_the_newest_opset():
    """Read what a new opset changes, correct the value rules and the rules of `simplify`, and raise the number."""
    assert onnx.defs.onnx_opset_version() <= schema.REVIEWED_OPSET
