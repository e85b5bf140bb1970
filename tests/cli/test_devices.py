import json

import numpy as np
import pytest

import graphkit
from tests.cli.costed import invoke, two_layers
from tests.helpers import cli, parsed

MIXED = """g (float[64,64] a, float16[64,64] b, int8[64,64] c, bfloat16[64,64] d) => (w, x, y, z) {
    w = MatMul(a, a) x = MatMul(b, b) y = MatMulInteger(c, k) z = MatMul(d, d) }"""


def test_each_node_runs_at_the_rate_of_its_type():
    report = graphkit.analyze(parsed(MIXED, k=np.ones((64, 64), np.int8)))
    figures = report.roofline(device="T4")
    seconds = 2 * 64**3 * (1 / 8.1e12 + 1 / 65e12 + 1 / 130e12 + 1 / 8.1e12)  # a T4 has no bfloat16
    assert figures["compute_seconds"] == pytest.approx(seconds)
    assert figures["memory_seconds"] == pytest.approx(64 * 64 * (12 + 6 + 6 + 6) / 320e9)
    assert report.roofline("1T", device="t4")["compute_seconds"] == pytest.approx(8 * 64**3 / 1e12)


def test_a_missing_type_is_named(tmp_path):
    result = invoke(tmp_path, "cost", parsed(MIXED, k=np.ones((64, 64), np.int8)), "--device", "t4")
    assert "the rate of float32, as it has none for bfloat16" in " ".join(result.stdout.split())


def test_a_device_from_a_file(tmp_path):
    (tmp_path / "mine.yaml").write_text("peak_flops: {fp32: 1k}\nbandwidth: 2e3\nmemory: 1GiB\n")
    result = invoke(tmp_path, "cost", two_layers(), "--device", str(tmp_path / "mine.yaml"), "--format", "json")
    roofline = json.loads(result.stdout)["roofline"]
    assert (roofline["device"], roofline["peak_flops"], roofline["bandwidth"]) == ("mine", 1000, 2000)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("peak_flops: 1T\nbandwidth: 1G", "has no memory"),
        ("peak_flops: {flaot16: 1T}\nbandwidth: 1G\nmemory: 1G", "Did you mean 'float16'"),
        ("peak_flops: 1T\nbandwidth: fast\nmemory: 1G", "bandwidth takes an amount"),
        ("- 1", "expected `key: value`"),
    ],
)
def test_a_bad_device_file_is_refused(tmp_path, text, complaint):
    (tmp_path / "d.yaml").write_text(text)
    with pytest.raises(graphkit.GraphkitError, match=complaint):
        graphkit.analyze(two_layers()).roofline(device=tmp_path / "d.yaml")


def test_a_mistyped_device_gets_the_nearest_name(tmp_path):
    result = invoke(tmp_path, "cost", two_layers(), "--device", "h1000")
    assert result.exit_code == 2 and "Did you mean 'h100'" in result.stderr


def test_the_list_says_where_its_figures_come_from():
    listed = json.loads(cli("devices", "--format", "json").stdout)
    h100 = next(each for each in listed["devices"] if each["name"] == "h100")
    assert (h100["peak_flops"]["bfloat16"], h100["bandwidth"], h100["memory_bytes"]) == (989e12, 3350e9, 80e9)
    assert "datasheet" in listed["sources"] and "datasheet" in cli("devices").stdout
    assert len(cli("devices", "--format", "csv").stdout.splitlines()) == 1 + len(graphkit.devices())
