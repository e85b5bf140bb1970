import re

import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from tests.helpers import parsed, random, single_node

MODEL = """g (float[2,4] x) => (float[] y) <float[2,3] a, float[2,3] b, float[2,6] c> {
    a = acme.Mix<repeat=1>(x, w)
    b = Relu(a)
    c = acme.Mix<repeat=2>(b, v)
    d = Relu(c)
    y = Relu(d)
}"""


@pytest.fixture
def ops(tmp_path):
    def run(model, *options, status=0):
        if model is not None:
            onnx.save(model, tmp_path / "model.onnx")
        result = CliRunner().invoke(app, ["ops", *[str(tmp_path / "model.onnx")] * bool(model), *map(str, options)])
        assert result.exit_code == status, result.output
        return result.stdout

    return run


def mixer():
    return parsed(MODEL, domains={"acme": 1}, w=random(4, 3), v=random(3, 6))


def row(text, name):
    return re.search(f"^{name}\\s+(.*)", text, re.MULTILINE)[1].split()


def filled(path, text, macs):
    path.write_text(re.sub("macs:.*", f"macs: {macs}", text), encoding="utf-8")
    return path


def test_all_known_operators(ops, tmp_path):
    (tmp_path / "mine.yaml").write_text("ops: [{op: Mine, inputs: {x: }, outputs: {y: x}}]")
    text = ops(None, "--ops", tmp_path / "mine.yaml")
    assert row(text, "Mine") == ["--ops", "yes", "no", "no"]
    assert row(text, "Conv") == ["ONNX", "yes", "yes", "-"]
    assert row(text, "LayerNormalization") == ["ONNX", "yes", "yes", "if", "named"]
    assert set(re.findall(r"^aten::\S+\s+(\w+)", text, re.MULTILINE)) == {"aten"}
    assert row(text, "RotateTRT") == ["bevformer", "yes", "yes", "yes"]
    assert row(text, "EfficientNMS_TRT") == ["tensorrt", "yes", "yes", "no"]


def test_a_models_operators(ops):
    text = ops(mixer())
    assert row(text, "Relu")[:4] == ["3", "ONNX", "yes", "yes"]
    assert row(text, "acme::Mix") == ["2", "unknown", "no", "no", "no"]
    assert text.endswith(ops(mixer(), "--declare"))
    ops(mixer(), "--strict", status=3)


@pytest.mark.filterwarnings("ignore:the input .x. is stored as")
def test_the_declaration_counts_once_its_cost_is_filled_in(ops, tmp_path):
    text, path = ops(mixer(), "--declare"), tmp_path / "ops.yaml"
    path.write_text(text)
    assert graphkit.analyze(mixer(), ops=path).unsupported_ops() == {"Mix": 2}
    report = graphkit.analyze(mixer(), ops=filled(path, text, "A * B * C"), shapes={"x": (10, 4)})
    assert (report.status, report.total()) == ("exact", 10 * 4 * 3 + 10 * 3 * 6)
    assert "ops:" not in ops(mixer(), "--ops", path, "--strict")


def test_an_output_that_was_not_seen_is_left_to_fill_in(ops, tmp_path):
    model = single_node("Mystery", {"x": ("n", 4)})
    report = graphkit.analyze(model, ops=filled(tmp_path / "ops.yaml", ops(model, "--declare"), 0)).to_dict()
    assert "the shape of 'y' is not filled in" in report["uncounted"][0]["reason"]


@pytest.mark.parametrize("name", ["true", "12", "a::b", "x, y", 'a"\\\n\x1b[2J: #', "名前😀"])
def test_any_name_stays_text(ops, tmp_path, name):
    model = single_node(name, {"x": (2, 4)}, **{name: 1})
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.INT32, [2, 7]))
    assert "\x1b" not in ops(model)
    report = graphkit.analyze(model, ops=filled(tmp_path / "ops.yaml", ops(model, "--declare"), "size(y)")).to_dict()
    assert (report["totals"]["macs"], report["tensors"]["y"]["dtype"]) == (14, "int32")


def test_an_unknown_operator_inside_a_function(ops):
    text = 'g (float[2] x) => (float[] y) { y = own.F(x) }\n<domain: "own", opset_import: ["acme": 1]>\n'
    model = parsed(text + "F (a) => (b) { b = acme.Inner(a) }", domains={"own": 1, "acme": 1})
    assert "- op: Inner" in ops(model)


def test_why_a_node_does_not_decompose(ops):
    text = ops(single_node("InverseTRT", {"x": (12, 12)}))
    assert row(text, "InverseTRT") == ["1", "bevformer", "yes", "yes", "no"]
    assert "ONNX has no inverse" in text


def test_a_node_that_lacks_an_attribute_is_listed(ops):
    model = single_node("Attention", {"x": (2, 3, 4), "w": (4, 12)}, domain="com.microsoft")
    assert row(ops(model), "com.microsoft::Attention")[-2:] == ["no", "no"]


def test_a_rule_that_only_refuses_is_not_listed_as_known():
    listing = CliRunner().invoke(app, ["ops"]).stdout
    assert re.search(r"::TRTBatchedNMS +mmdeploy +yes +yes +no", listing)
    assert re.search(r"::DecoderMaskedSelfAttention +microsoft +yes +yes +no", listing)
