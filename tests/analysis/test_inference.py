import numpy as np
import pytest

import graphkit
from tests.helpers import at, parsed, random

FUNCTIONS = """
<domain: "local", opset_import: ["": 18, "local": 1]>
Block (p, weight) => (q) { h = local.Project(p, weight) q = Relu(h) }
<domain: "local", opset_import: ["": 18]>
Project (p, weight) => (q) { q = MatMul(p, weight) }
"""


def test_an_unknown_operator_is_named_with_a_remedy():
    model = parsed(
        "g (float[2,4] x) => (y) { a = MatMul(x, w) [odd] b = acme.Sofmax(a) y = MatMul(b, w) }",
        domains={"acme": 1},
        w=random(4, 4),
    )
    report = graphkit.analyze(model)
    first, second = report.to_dict()["uncounted"]
    assert (report.status, report.total(), report.unsupported_ops()) == ("incomplete", 32, {"Sofmax": 1, "MatMul": 1})
    assert (first["node"], second["node"]) == ("odd", "y")
    assert all(part in second["reason"] for part in ("acme::Sofmax", "'odd'", "nearest is Softmax", "--ops"))
    assert [node["macs"] for node in report.to_dict()["nodes"]] == [32, None, None]


def test_an_input_without_a_shape_makes_the_count_incomplete():
    model = parsed("g (float[] x) => (y) { y = Transpose(x) }")
    (missing,) = graphkit.analyze(model).to_dict()["uncounted"]
    assert "--shape" in missing["reason"]
    assert graphkit.analyze(model, shapes="2x3").status == "exact"


def test_a_call_carries_its_functions_cost():
    text = "g (float[n,4] x) => (y) { a = local.Block(x, w) y = local.Block(a, w) }" + FUNCTIONS
    report = graphkit.analyze(parsed(text, domains={"local": 1}, w=random(4, 4))).to_dict()
    assert [(node["macs"], node["flops"], node["params"]) for node in report["nodes"]] == [
        ("16*n", "36*n", 16),
        ("16*n", "36*n", 0),
    ]
    assert at(report["totals"]["peak_activation_bytes"], n=1) == 3 * 16


def test_equal_computations_share_a_symbol():
    text = """g (float[9] x) => (y) {
        m1 = Greater(x, zero) m2 = Greater(x, zero) i = NonZero(m1) j = NonZero(m2) y = Add(i, j) }"""
    report = graphkit.analyze(parsed(text, zero=np.float32(0))).to_dict()
    assert report["symbols"] == {"nonzero_1": {"origin": "data", "node": "i", "min": 0, "max": 9}}


def test_a_huge_constant_is_costed_and_never_built():
    text = "g (float[1] x) => (y) { big = ConstantOfShape(s) n = NonZero(big) m = ReduceSum(big) y = Add(x, m) }"
    graph = graphkit.load(parsed(text, s=np.array([10**6, 10**6])))
    assert graphkit.Pipeline.from_yaml("profile").run(graph).after.total(metric="flops") == 10**12 + 1


@pytest.mark.parametrize(
    ("setting", "per_element"), [(None, 4), ("weighted", 9 + 2 + 4 + 1), ({"GELU": 20, "relu6": 0}, 22)]
)
def test_activation_weights(setting, per_element):
    text = "g (float[10] x) => (y) { a = Gelu(x) b = Clip(a, low, high) c = Sigmoid(b) y = Mish(c) }"
    model = parsed(text, 20, low=np.float32(0), high=np.float32(6))
    report = graphkit.analyze(model, activation_costs=setting)
    assert (report.total(), report.total(metric="flops")) == (0, 10 * per_element)


@pytest.mark.parametrize(
    ("setting", "problem"), [("weighed", "'weighted'"), ({"Gleu": 2}, "'Gelu'"), ({"Relu": 0.5}, "whole")]
)
def test_mistyped_activation_weights(setting, problem):
    with pytest.raises(graphkit.GraphkitError, match=problem):
        graphkit.analyze(parsed("g (float[1] x) => (y) { y = Relu(x) }"), activation_costs=setting)
