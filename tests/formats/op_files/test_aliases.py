import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import UsageError
from graphkit.formats.op_files import load_operators
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import random, rewritten, run_onnx, single_node

X = random(2, 3, 4)


@pytest.mark.parametrize(
    ("target", "inputs", "attrs", "its_opset", "model_opset"),
    [
        ("Relu", {"x": X}, {}, 18, 18),
        ("Softmax", {"x": X}, {"axis": 1}, 11, 11),  # it means another thing from opset 13 on
        ("Conv", {"x": X, "w": random(5, 3, 2), "b": random(5)}, {"strides": [2]}, 13, 13),
        ("Gather", {"x": X, "w": np.array([1])}, {"axis": 1}, 18, 18),
        ("Reshape", {"x": X, "w": np.array([4, -1])}, {}, 18, 18),
        ("Clip", {"x": X, "": None, "w": np.array(0.5, np.float32)}, {}, 18, 18),
        ("Gelu", {"x": X}, {"approximate": "tanh"}, 20, 13),  # newer than the model
        ("ReduceMean", {"x": X}, {"axes": [1]}, 13, 18),  # its attribute has become an input
        ("com.microsoft::FusedMatMul", {"x": X, "w": random(5, 4)}, {"transB": 1, "alpha": 0.5}, 18, 18),
    ],
)
def test_an_alias_is_its_target(ops_file, target, inputs, attrs, its_opset, model_opset):
    domain, _, name = target.rpartition("::")
    path = ops_file(f"ops: [{{op: Mine, same_as: '{target}'}}]")
    real = single_node(name, inputs, ["w", "b"], opset=its_opset, domain=domain, **attrs)
    (expected,) = run_onnx(real, {"x": X})
    model = single_node("Mine", inputs, ["w", "b"], opset=model_opset, domain="acme", plugin_version="1", **attrs)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [None] * expected.ndim))
    report = graphkit.analyze(model, ops=path).to_dict()
    assert report["tensors"]["y"]["shape"] == list(expected.shape)
    assert report["totals"] == graphkit.analyze(real).to_dict()["totals"]

    written, _ = rewritten(model, Decompose(), ops=path)
    onnx.checker.check_model(written, full_check=True)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], expected, atol=1e-5)
    constant = single_node("Mine", inputs, ["x", "w", "b"], opset=model_opset, domain="acme", **attrs)
    folded, _ = rewritten(constant, FoldConstants(), ops=path)
    np.testing.assert_allclose(run_onnx(folded, {})[0], expected, atol=1e-5)


def test_an_alias_may_have_its_targets_name_and_add_attributes(ops_file):
    path = ops_file("ops: [{op: LeakyRelu, same_as: LeakyRelu, attrs: {alpha: 0.5}}]")
    written, _ = rewritten(single_node("LeakyRelu", {"x": X}, domain="acme"), Decompose(), ops=path)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], np.maximum(X, X / 2))


def test_an_integer_serves_for_a_float_attribute(ops_file):
    path = ops_file("ops: [{op: Mine, same_as: LeakyRelu, attrs: {alpha: 2}}]")
    written, _ = rewritten(single_node("Mine", {"x": X}), Decompose(), ops=path)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], np.where(X > 0, X, 2 * X))


def test_a_chain_may_end_in_another_file(ops_file):
    first = ops_file("ops: [{op: A, same_as: B}, {op: B, same_as: 'acme::C'}]", "first.yaml")
    second = ops_file("ops: [{op: C, domain: acme, inputs: {x: }, outputs: {y: x}, macs: 3 * size(x)}]")
    assert graphkit.analyze(single_node("A", {"x": X}), ops=[first, second]).total() == 72


def test_a_random_target_is_not_folded(ops_file):
    model = single_node("Noise", {"x": X}, stored=["x"])
    written, _ = rewritten(model, FoldConstants(), ops=ops_file("ops: [{op: Noise, same_as: RandomNormalLike}]"))
    assert [node.op_type for node in written.graph.node] == ["Noise"]


def test_an_attribute_that_the_target_lacks_is_pointed_out(ops_file):
    model = single_node("Mine", {"x": X, "w": (5, 3, 2)}, stride=[2])
    with pytest.warns(graphkit.GraphkitWarning, match="Conv has no attribute 'stride'"):
        graphkit.analyze(model, ops=ops_file("ops: [{op: Mine, same_as: Conv}]"))


def test_a_node_that_is_not_like_the_target(ops_file):
    with pytest.raises(UsageError, match=r"my_ops.yaml.*'Mine'.*'same_as'.*has 1 inputs, but takes 2"):
        graphkit.analyze(single_node("Mine", {"x": X}), ops=ops_file("ops: [{op: Mine, same_as: MatMul}]"))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ("{op: A, same_as: Rellu}", "Did you mean 'Relu'"),
        ("{op: A, same_as: A}", "no operator 'A'"),
        ("{op: A, same_as: B}, {op: B, same_as: A}", "circle"),
        ("{op: A, same_as: C}, {op: 'x::C', same_as: Relu}, {op: 'y::C', same_as: Abs}", "write x::C or y::C"),
        ("{op: A, same_as: Loop}", "has a body"),
        ("{op: A, same_as: [Relu]}", "expected an operator"),
    ],
)
def test_a_target_that_will_not_do(ops_file, entries, words):
    with pytest.raises(UsageError, match=f"my_ops.yaml, operator '[AB]', key 'same_as'.*{words}"):
        load_operators([ops_file(f"ops: [{entries}]")])
