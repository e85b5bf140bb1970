import pytest

import graphkit
from tests.helpers import parsed, random

MODEL = parsed(
    """g (float[N,4] x) => (y) {
        ["/net/fc1/MatMul"] a = MatMul(x, w) ["/net/act/Relu"] b = Relu(a) ["/net/fc2/Gemm"] y = Gemm(b, v) }""",
    w=random(4, 5),
    v=random(5, 3),
)


def test_questions_by_module_and_operator():
    report = graphkit.analyze(MODEL, dims={"N": 2})
    assert (report.total(), report.total("net.fc1"), report.total("net.act", metric="flops")) == (70, 40, 10)
    assert report.by_operator("net") == {"MatMul": 40, "Gemm": 30}
    assert report.by_module("params") == {"": 35, "net": 35, "net.fc1": 20, "net.act": 0, "net.fc2": 15}
    assert report.by_module_and_operator()["net.fc2"] == {"Gemm": 30}


def test_mistyped_names_get_the_nearest():
    report = graphkit.analyze(MODEL)
    with pytest.raises(KeyError, match=r"Did you mean 'net\.fc1'"):
        report.total("net.fc_1")
    with pytest.raises(graphkit.GraphkitError, match="Did you mean 'flops'"):
        report.total(metric="flop")


def test_formulas_compare_add_up_and_evaluate():
    report = graphkit.analyze(MODEL)
    assert report.total() == graphkit.analyze(MODEL).total() == "35*N"
    assert sum(report.by_operator().values()) == "35*N"
    assert report.total(metric="flops") - 2 * report.total() == "5*N"
    assert isinstance(report.total(), graphkit.Formula) and report.total().at(N=3) == 105
    assert "20*N" in repr(report.by_module())
    with pytest.raises(TypeError, match="no order"):
        _ = report.total() < report.total("net.fc1")
