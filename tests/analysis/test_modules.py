import onnx
import pytest
from onnx import helper

import graphkit
from graphkit.analysis.modules.recovery import module_from_name
from graphkit.passes.decompose import Decompose
from tests.helpers import parsed, random, rewritten

SCOPES = "pkg.torch.onnx.name_scopes"


def chain(*steps):
    """Each step is a node's name, or its name and weight. A node with a weight is a MatMul, any other a Relu."""
    nodes, weights = [], {}
    for index, step in enumerate(steps):
        name, *weight = [step] if isinstance(step, str) else step
        weights |= {each: onnx.numpy_helper.from_array(random(4, 4), each) for each in weight}
        nodes.append(helper.make_node("MatMul" if weight else "Relu", [f"t{index}", *weight], [f"t{index + 1}"], name))
    x, y = (helper.make_tensor_value_info(f"t{index}", 1, [2, 4]) for index in (0, len(steps)))
    graph = helper.make_graph(nodes, "g", [x], [y], weights.values())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def modules(model):
    return [node.module for node in graphkit.load(model).walk()]


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/encoder/layer.0/attention/MatMul", "encoder.layer.0.attention"),
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("/features/features.2/block/block.2/block.2.0/Conv", "features.2.block.2.0"),
        ("/1/1.0/1.0.3/Relu", "1.0.3"),
        ("/decoder/decoder/conv/Conv", "decoder.decoder.conv"),
        ("/layer/layer1/Conv", "layer.layer1"),
        ("model/dense_1/MatMul:0", "model.dense_1"),
        ("net/a/Relu;net/b/BiasAdd", "net.a"),
        ("/Add", ""),
        ("Conv_3", ""),
    ],
)
def test_paths_in_names(name, module):
    assert module_from_name(name) == module
    assert modules(chain(name)) == [module]


def test_a_second_call_belongs_to_the_same_module():
    model = chain("/b/relu/Relu", "/b/relu_1/Relu", ("/b/fc/MatMul", "w"), ("/b/fc_1/MatMul", "w"))
    assert modules(model) == ["b.relu", "b.relu", "b.fc", "b.fc"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["/ln_1/Relu", "/ln_2/Relu"], ["ln_1", "ln_2"]),
        ([("/fc/MatMul", "v"), ("/fc_1/MatMul", "w")], ["fc", "fc_1"]),
        (["/b/Relu", "/b_1/act/Relu", "/b_1/Relu"], ["b", "b_1.act", "b_1"]),
        (["net/act/Relu", "net/act_1/Relu"], ["net.act", "net.act_1"]),
    ],
    ids=["no first call", "own weights", "children", "TensorFlow"],
)
def test_a_module_that_really_has_a_number_keeps_it(steps, expected):
    assert modules(chain(*steps)) == expected


def test_name_scopes_beat_the_name_and_a_stored_module_beats_both():
    model = chain("/x/a", "/x/b", "/x/c", "/x/d")
    a, b, c, d = model.graph.node
    helper.set_metadata_props(a, {SCOPES: "['', 'model', 'model.layers.3', 'relu']"})
    helper.set_metadata_props(b, {SCOPES: "['', 'model', 'relu_1']", "graphkit.module": "mine"})
    helper.set_metadata_props(c, {SCOPES: "['', 'relu_2']"})
    helper.set_metadata_props(d, {SCOPES: "[not, python at all"})
    assert modules(model) == ["model.layers.3", "mine", "", "x"]


def test_a_conv_that_absorbed_its_batch_norm_is_not_the_batch_norm():
    model = parsed("g (float[1,1,3] x) => (float[1,1,3] y) { y = Conv(x, w) }", w=random(1, 1, 1))
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "stem.conv.weight"
    helper.set_metadata_props(model.graph.node[0], {SCOPES: "['', 'stem', 'stem.bn', '_native_batch_norm_legit']"})
    assert modules(model) == ["stem.conv"]


def test_renamed_nodes_go_by_outputs_weights_and_neighbours():
    model = chain("Cast_0", "/enc/a/Relu", "Fused_1", ("Fused_2", "enc.b.weight"), "Fused_3", "Added_later")
    model.graph.node[4].output[0] = model.graph.node[5].input[0] = "/head/Relu_output_0"
    assert modules(model) == ["", "enc.a", "enc", "enc.b", "head", ""]


def test_a_weight_with_several_users_names_no_module():
    shared = "layers.0.norm.weight"
    model = chain(("", "stem.weight"), ("", shared), ("", "val_1"), ("", shared), ("", "head.weight"))
    assert modules(model) == ["stem", "", "", "", "head"]


def aliased(model, alias, stored):
    """As the older exporter writes a weight that equals another."""
    model.graph.initializer.remove(next(each for each in model.graph.initializer if each.name == alias))
    model.graph.node.insert(0, helper.make_node("Identity", [stored], [alias]))
    return model


@pytest.mark.parametrize("names", [("", ""), ("/fc/MatMul", "/fc_1/MatMul")])
def test_a_weight_behind_an_identity_names_its_own_module(names):
    model = chain(*zip(names, ("fc.weight", "fc_1.weight"), strict=True))
    assert modules(aliased(model, "fc_1.weight", "fc.weight")) == ["fc_1", "fc", "fc_1"]


def test_a_node_between_two_calls_of_a_module_is_not_in_it():
    assert modules(chain("/b/relu/Relu", ("Fused", "w"), "/b/relu_1/Relu")) == ["b.relu", "b", "b.relu"]


def test_a_constant_belongs_where_it_is_used():
    text = """g (float[2] x) => (float[2] y) {
        ["/b/first/Relu"] h = Relu(x)  s = Sqrt(w)  m = Mul(h, s)  ["/b/last/Relu"] y = Relu(m) }"""
    assert modules(parsed(text, w=random(2))) == ["b.first", "b", "b", "b.last"]


def test_a_body_inherits_its_nodes_module():
    model = parsed("""g (float[2] x, bool c) => (float[2] y) { ["/gate/If"] y = If(c) <
        then_branch = a () => (float[2] p) { p = Relu(x) },
        else_branch = b () => (float[2] q) { ["/gate/slow/Neg"] q = Neg(x) }> }""")
    assert modules(model) == ["gate", "gate", "gate.slow"]


CALLS = """g (float[2,4] x) => (float[2,4] y) {
    [first] a = local.Block(x, w)  ["/stage/stage.1/Block"] b = local.Block(a, w)
    c = local.Block(b, w)  y = local.Block(c, w) }
<domain: "local", opset_import: ["": 18]>
Block (x, w) => (y) { ["/fc/MatMul"] h = MatMul(x, w)  y = Relu(h) }"""


def test_a_call_is_a_module_before_and_after_inlining():
    model = parsed(CALLS, domains={"local": 1}, w=random(4, 4))
    assert modules(model) == ["first", "stage.1", "Block", "Block_1"]
    inlined, _ = rewritten(model, Decompose())
    assert modules(inlined)[:4] == ["first.fc", "first", "stage.1.fc", "stage.1"]


def test_a_call_that_is_named_after_its_last_child():
    model = parsed(CALLS, domains={"local": 1}, w=random(4, 4))
    call = model.graph.node[0]
    call.name, call.input[1] = "/stage/stage.0/relu/Block", "stage.0.fc.weight"
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(4, 4), call.input[1]))
    assert modules(model)[0] == "stage.0"


def test_paths_survive_the_loss_of_their_clues(tmp_path):
    graph = graphkit.load(chain("/b/relu/Relu", "/b/relu_1/Relu", "Unnamed", "/b/other/Relu"))
    first = graph.nodes[0]
    graph.replace_uses(first.output, first.inputs[0])
    graph.remove(first)
    graphkit.save(graph, tmp_path / "cut.onnx")
    assert modules(tmp_path / "cut.onnx") == ["b.relu", "b", "b.other"]


def test_an_unedited_model_gains_no_metadata(tmp_path):
    model = chain("/b/relu/Relu", "Unnamed", "/b/relu_1/Relu")
    graphkit.save(graphkit.load(model), tmp_path / "same.onnx")
    assert onnx.load(tmp_path / "same.onnx") == model
