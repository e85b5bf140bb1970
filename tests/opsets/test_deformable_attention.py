import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import random, rewritten, run_onnx
from tests.opsets import oracles
from tests.opsets.plugin_checks import FORMS, check_model, check_plugin, in_form, plugin_model, why_kept

OP = "MultiScaleDeformableAttnTRT"
MAPS = np.array([[3, 5], [4, 2]])
N, Q, M, D, L, P, S = 2, 3, 2, 5, 2, 4, 23
SAMPLES = N * Q * M * L * P
MACS = SAMPLES * D


def with_offsets(groups=2, maps=MAPS):
    return {
        "value": random(N, S, M, D),
        "maps": maps,
        "references": 0.5 + 0.4 * random(N, Q, 1, 2 * groups),
        "offsets": 1.5 * random(N, Q, M, L * P * 2),
        "weights": random(N, Q, M, L * P),
    }


def expected(inputs):
    return oracles.attention_with_offsets(**inputs | {"weights": oracles.softmax(inputs["weights"].astype(float))})


def with_locations(form, starts=None):
    inputs = {"value": random(N, S, M, D), "maps": MAPS} | ({} if starts is None else {"starts": starts})
    inputs = in_form(inputs | {"points": 0.5 + 0.5 * random(N, Q, M, L, P, 2), "weights": random(N, Q, M, L, P)}, form)
    locate = lambda *index: inputs["points"][index]  # noqa: E731
    return inputs, oracles.deformable_attention(inputs["value"], MAPS, locate, inputs["weights"], starts)


def preceded(model, name, *nodes):
    """The input `name` now comes from these nodes, which may read its old self as `raw`."""
    (old,) = [info for info in model.graph.input if info.name == name]
    old.name = "raw"
    if not any("raw" in node.input for node in nodes):
        model.graph.input.remove(old)
    for position, node in enumerate(nodes):
        model.graph.node.insert(position, node)
    return model


def constant(name, data):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(data)))


def test_a_vector_worked_by_hand():
    inputs = {
        "value": np.arange(1.0, 7).reshape(1, 6, 1, 1),
        "maps": np.array([[2, 3]]),
        "references": np.array([[[[0.5, 0.25, 0, 0.75]]]]),
        "offsets": np.array([[[[0.5, 0, 0, 0, 0, 0.5, 2.5, 0]]]]),
        "weights": np.log([[[[1, 2, 3, 4]]]]),
    }
    check_plugin(OP, in_form(inputs, 13), np.full((1, 1, 1, 1), 4.1), 4, stored=["maps"])


@FORMS
def test_the_latest_revision(form):
    inputs = in_form(with_offsets(), form)
    check_plugin(OP + "2", inputs, expected(inputs), MACS, form, 10 * MACS + 5 * SAMPLES, stored=["maps"])


@pytest.mark.parametrize("groups", [1, 3, 4, 5])
def test_point_p_starts_from_reference_p_mod_g(groups):
    inputs = with_offsets(groups)
    check_plugin(OP, inputs, expected(inputs), MACS, stored=["maps"])


@pytest.mark.parametrize("form", [13, "dynamic", "float16"])
def test_the_two_first_revisions(form):
    inputs, result = with_locations(form)
    check_plugin(OP, inputs, result.reshape(N, Q, M * D), MACS, form, 10 * MACS, stored=["maps"])
    inputs["points"] = (2 * inputs["points"] - 1).reshape(N, Q, M, -1)
    inputs["weights"] = inputs["weights"].reshape(N, Q, M, -1)
    check_plugin(OP, inputs, result, MACS, form, 10 * MACS, stored=["maps"])


@pytest.mark.parametrize("form", [11, 20, "dynamic", "float16"])
@pytest.mark.parametrize("stored", [["maps", "starts"], []])
def test_mmdeploy_and_tensorrt_read_each_level_from_its_start(form, stored):
    inputs, result = with_locations(form, starts=np.array([8, 0]))
    options = {"stored": stored, "static": ["maps", "starts"]}
    merged = result.reshape(N, Q, M * D)
    check_plugin("MMCVMultiScaleDeformableAttention", inputs, merged, MACS, form, domain="mmdeploy", **options)
    inputs |= {name: inputs[name].astype(np.int32) for name in ("maps", "starts")}
    check_plugin("MultiscaleDeformableAttnPlugin_TRT", inputs, result, MACS, form, domain="nvidia", **options)


def test_the_fork_of_the_tensorrt_plugin():
    inputs = with_offsets()
    check_plugin("MultiscaleDeformableAttnPlugin_TRT", inputs, expected(inputs), MACS, plugin_version="1")


def test_the_plugin_overrules_a_stored_shape():
    model, _ = plugin_model("MultiscaleDeformableAttnPlugin_TRT", with_locations(13, np.array([0, 15]))[0])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [N, Q, M * D]))
    assert graphkit.analyze(model).to_dict()["tensors"]["y"]["shape"] == [N, Q, M, D]
    onnx.checker.check_model(rewritten(model, Decompose())[0], full_check=True)


@pytest.mark.parametrize("kind", [np.int32, np.int64])
@pytest.mark.parametrize("is_overridable", [False, True])
def test_map_sizes_that_are_fed_take_effect(kind, is_overridable):
    inputs = with_offsets(maps=MAPS.astype(kind))
    model, _ = plugin_model(OP, inputs)
    if is_overridable:
        model.graph.initializer.append(numpy_helper.from_array(inputs["maps"], "maps"))
    inputs["maps"] = np.array([[2, 4], [5, 3]], kind)
    written = check_model(model, inputs, expected(inputs), MACS)
    assert not is_overridable or graphkit.analyze(written).status == "exact"


def test_map_sizes_that_are_computed_in_the_graph():
    inputs, nodes = with_offsets(), [constant("step0", np.zeros((2, 2), np.int64))]
    for step, index in enumerate(np.ndindex(2, 2)):
        nodes += [constant(f"at{step}", [index]), constant(f"size{step}", [MAPS[index]])]
        output = "maps" if step == 3 else f"step{step + 1}"
        nodes.append(helper.make_node("ScatterND", [f"step{step}", f"at{step}", f"size{step}"], [output]))
    model = preceded(plugin_model(OP, inputs)[0], "maps", *nodes)
    written = check_model(model, {name: inputs[name] for name in inputs if name != "maps"}, expected(inputs), MACS)
    assert "ScatterND" not in {node.op_type for node in written.graph.node}


def with_softmax_before(inputs):
    steps = [
        helper.make_node("Softmax", ["raw"], ["soft"], axis=-1),
        helper.make_node("Cast", ["soft"], ["cast"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Flatten", ["cast"], ["flat"]),
        constant("target", [N, Q, M, L * P]),
        helper.make_node("Reshape", ["flat", "target"], ["weights"]),
    ]
    return preceded(plugin_model(OP, inputs, stored=["maps"])[0], "weights", *steps)


def test_a_softmax_before_the_node_is_not_applied_again():
    inputs = with_offsets()
    feeds = {name: inputs[name] for name in ("value", "references", "offsets")} | {"raw": inputs["weights"]}
    check_model(with_softmax_before(inputs), feeds, expected(inputs), MACS, flops=10 * MACS + 5 * SAMPLES)


def test_nor_is_one_that_was_folded_away():
    inputs = with_offsets()
    model = with_softmax_before(inputs)
    del model.graph.input[-1]
    model.graph.initializer.append(numpy_helper.from_array(inputs["weights"], "raw"))
    folded, _ = rewritten(model, FoldConstants())
    assert len(folded.graph.node) == 1
    check_model(folded, {name: inputs[name] for name in ("value", "references", "offsets")}, expected(inputs), MACS)


def test_stored_logits_get_their_softmax():
    inputs = with_offsets()
    check_plugin(OP, inputs, expected(inputs), MACS, stored=["maps", "weights"])


def test_an_operator_file_overrides_the_guess(tmp_path):
    (tmp_path / "ops.yaml").write_text(f"ops: [{{op: [{OP}, {OP}2], same_as: {OP}, attrs: {{softmax: false}}}}]")
    inputs = with_offsets()
    for op in (OP, OP + "2"):
        model, _ = plugin_model(op, inputs)
        assert graphkit.analyze(model, ops=tmp_path / "ops.yaml").total(metric="flops") == 10 * MACS
        written, _ = rewritten(model, Decompose(), ops=tmp_path / "ops.yaml")
        np.testing.assert_allclose(run_onnx(written, inputs)[0], oracles.attention_with_offsets(**inputs), atol=1e-4)


def test_a_node_with_constant_inputs_folds():
    inputs = with_offsets()
    written, _ = rewritten(plugin_model(OP, inputs, stored=list(inputs))[0], FoldConstants())
    assert [node.op_type for node in written.graph.node] == ["Constant"]
    np.testing.assert_allclose(run_onnx(written, {})[0], expected(inputs), atol=1e-5)


def test_an_unknown_revision_is_uncounted():
    model, _ = plugin_model(OP, with_locations(13, np.array([0, 15]))[0])
    assert "known revision" in graphkit.analyze(model).to_dict()["uncounted"][0]["reason"]
    assert "known revision" in why_kept(model)


def test_maps_larger_than_the_value_are_refused():
    model, _ = plugin_model(OP, with_offsets(maps=MAPS + 1), stored=["maps"])
    with pytest.raises(graphkit.GraphkitError, match="39 positions, but the value has 23"):
        graphkit.analyze(model)


SPELLED_OUT = "e = Exp(p) axes = Constant <value_ints = [-1]> () s = ReduceSum(e, axes) q = Div(e, s)"


@pytest.mark.parametrize(
    ("body", "is_normalized"), [("q = Softmax(p)", True), (SPELLED_OUT, True), ("q = Identity(p)", False)]
)
def test_a_softmax_within_a_function_is_not_applied_again(body, is_normalized):
    inputs = with_offsets()
    call = helper.make_node("Weigh", ["raw"], ["weights"], domain="local")
    model = preceded(plugin_model(OP, inputs, stored=["maps"])[0], "weights", call)
    model.opset_import.append(helper.make_opsetid("local", 1))
    function = f'<domain: "local", opset_import: ["": 13]> Weigh (p) => (q) {{ {body} }}'
    model.functions.append(onnx.parser.parse_function(function))
    feeds = {name: inputs[name] for name in ("value", "references", "offsets")} | {"raw": inputs["weights"]}
    check_model(model, feeds, expected(inputs), MACS)
    assert graphkit.analyze(model).to_dict()["by_op"][OP]["flops"] == 10 * MACS + 5 * SAMPLES * (not is_normalized)
