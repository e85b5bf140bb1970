import numpy as np
import onnx
import pytest

from graphkit import Pipeline
from graphkit.errors import Unsupported, UsageError
from graphkit.passes.convert_opset import ConvertOpset
from tests.helpers import parsed, random, rewritten, run_onnx

PLAIN = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
FUNCTION = (
    'g (float[4] x) => (float[4] y) { y = f.F(x) } <domain: "f", opset_import: ["": 13]> F (i) => (o) { o = Neg(i) }'
)


@pytest.mark.parametrize(("opset", "oldest"), [(7, 3), (9, 4), (11, 6), (13, 7), (17, 8), (19, 9), (21, 10)])
def test_the_oldest_version_is_that_of_the_release_that_brought_the_opset(opset, oldest):
    model, _ = rewritten(parsed(PLAIN, 23, 11, w=random(4)), ConvertOpset(opset, ir_version="oldest"))
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == oldest
    np.testing.assert_array_equal(run_onnx(model, {"x": random(4)})[0], 2 * random(4))


@pytest.mark.parametrize(
    ("model", "oldest", "reason"),
    [
        (parsed(FUNCTION, 13, domains={"f": 1}), 8, "local function 'F'"),
        (parsed(PLAIN.replace(" x)", " x, float[4] w)"), 8, w=random(4)), 4, "input 'w'"),
        (parsed("g (float8e5m2[4] x) => (float[4] y) { y = f.F(x) }", 13, domains={"f": 1}), 9, "'x', which is float8"),
    ],
)
def test_what_the_model_holds_may_need_more(model, oldest, reason):
    assert rewritten(model, ConvertOpset(ir_version="oldest"))[0].ir_version == oldest
    with pytest.raises(Unsupported, match=f"{reason}.* needs {oldest}"):
        rewritten(model, ConvertOpset(ir_version=oldest - 1))


def test_metadata_stays_and_a_newer_import_that_nothing_uses_goes():
    model = parsed(PLAIN, 13, domains={"ai.onnx.ml": 5}, w=random(4))
    model.graph.node[0].metadata_props.add(key="k", value="v")
    result, _ = rewritten(model, ConvertOpset(ir_version=7))
    assert (result.ir_version, len(result.opset_import), result.graph.node) == (7, 1, model.graph.node)


def test_going_down_hints_at_it():
    model = parsed(PLAIN, w=random(4))
    assert "--ir-version oldest" in rewritten(model, ConvertOpset(11))[1].steps[0].notes[0]
    assert rewritten(model, ConvertOpset(21))[1].steps[0].notes == ()


@pytest.mark.parametrize("version", [2, 99, "newest"])
def test_a_version_that_does_not_exist(version):
    with pytest.raises(UsageError, match="the IR version must be"):
        rewritten(parsed(PLAIN, w=random(4)), ConvertOpset(ir_version=version))


def test_the_spellings_in_a_pipeline(tmp_path):
    (tmp_path / "p.yaml").write_text("passes: [convert_opset: 11, convert_opset: {IR-version: Oldest}]")
    assert Pipeline.from_yaml(tmp_path / "p.yaml").passes == [ConvertOpset(11), ConvertOpset(ir_version="oldest")]
