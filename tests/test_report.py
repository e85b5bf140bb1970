import pytest

import graphkit
from tests.cli.costed import two_layers, with_unknown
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


def test_a_diff_gives_the_change():
    narrow, wide = graphkit.analyze(two_layers("n")), graphkit.analyze(two_layers("n", 16))
    diff = narrow.diff(wide)
    assert (diff.change(), diff.change("params")) == ("56*n", 56)
    assert diff.to_dict()["by_module"]["head"]["macs"] == {"a": "24*n", "b": "48*n", "change": "24*n"}
    assert "+100.0%" in str(diff)
    assert narrow.diff(graphkit.analyze(with_unknown())).change() is None


def test_a_roofline_takes_numbers_or_text():
    report = graphkit.analyze(parsed("g (float[2,4] x) => (y) { y = MatMul(x, w) }", w=random(4, 3)))
    bounds = report.roofline(peak_flops=1e3, bandwidth="1kB/s")
    assert (bounds["compute_seconds"], bounds["seconds_lower_bound"]) == (48 / 1000, 4 * (8 + 12 + 6) / 1000)
    with pytest.raises(graphkit.GraphkitError, match=r"^bandwidth takes"):
        report.roofline(bandwidth="fast")


def test_a_budget_check_is_true_only_if_all_is_proved():
    report = graphkit.analyze(two_layers())
    assert report.check_budget(macs=112, weight_bytes="1kB", flops=1e20)
    failed = report.check_budget(macs=111, weight_bytes="1kB")
    assert not failed and "1 over" in failed.messages[0] and "holds" in failed.messages[1]
    assert not graphkit.analyze(two_layers("n")).check_budget(macs="1E")
    assert not graphkit.analyze(with_unknown()).check_budget(macs="1E")
