"""Traits are promises about results, so ONNX Runtime checks them; and a user's operator wins over a built-in one."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, defs, helper

from graphkit.ops import lookup
from graphkit.ops.registry import known_operators


def _with(trait):
    return sorted(name for (domain, name), each in known_operators().items() if domain == "" and getattr(each, trait))


def _run(name, *arrays):
    names = [f"x{index}" for index in range(len(arrays))]
    inputs = [helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in names]
    graph = helper.make_graph([helper.make_node(name, names, ["y"])], "g", inputs, [helper.ValueInfoProto(name="y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, dict(zip(names, arrays, strict=True)))[0]


def _float_inputs(name):
    """How many inputs a standard operator needs, or 0 if they are not all floats or it needs an attribute."""
    if not defs.has(name, 20):
        return 0
    schema = defs.get_schema(name, 20)
    is_plain = not schema.deprecated and not any(each.required for each in schema.attributes.values())
    return schema.min_input if is_plain and all("tensor(float)" in each.types for each in schema.inputs[:2]) else 0


@pytest.mark.parametrize("name", [name for name in _with("is_elementwise") if _float_inputs(name) and name != "Mod"])
def test_elementwise_operators_commute_with_a_shuffle(name):
    random = np.random.default_rng(0)
    arrays = random.uniform(0.1, 2, (_float_inputs(name), 24)).astype(np.float32)
    order = random.permutation(24)
    np.testing.assert_allclose(_run(name, *arrays[:, order]), _run(name, *arrays)[order], rtol=1e-5)
    if lookup(name).is_commutative:
        np.testing.assert_array_equal(_run(name, *arrays[::-1]), _run(name, *arrays))


def test_the_operators_that_take_a_seed_are_those_of_the_standard():
    seeded = {each.name for each in defs.get_all_schemas() if "seed" in each.attributes and not each.domain}
    assert set(_with("takes_seed")) == seeded


def test_views_and_control_flow():
    assert _with("is_view") == ["BitCast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"]
    assert _with("is_control_flow") == ["If", "Loop", "Scan", "SequenceMap"]


PROGRAM = """
import graphkit, onnx.parser

class Dear(graphkit.Operator):
    def shape(self, node): return node.inputs[0].shape
    def cost(self, node): return graphkit.Cost(macs=1000)

graphkit.op("Relu", domain="")(Dear)
graphkit.op("Abs")(Dear)
graphkit.op("QuickGelu", domain="com.microsoft")(Dear)
import graphkit.ops.standard.activation

print(graphkit.analyze(onnx.parser.parse_model('''
    <ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]> g (float[4] x) => (float[4] y) {
        a = Relu(x) b = Neg(a) c = Relu(b) d = Abs(c) e = com.microsoft.FastGelu(d) y = com.microsoft.QuickGelu(e)
    }''')).total())
"""


def test_a_registration_made_before_the_built_in_operators_load_wins():
    assert subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stdout == "4000\n"
