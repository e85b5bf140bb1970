"""What `simplify`, and `fold_constants` where it applies, promise of any model."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphkit
from graphkit.analysis.shapes.inference import Inference
from graphkit.errors import GraphkitError, UsageError
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.rules.rule import rule
from graphkit.passes.simplify import RULE_NAMES, Simplify
from graphkit.pipeline import Pipeline
from tests.fuzz.models import random_model
from tests.helpers import cli, parsed, random, rewritten, run_onnx
from tests.passes.rules.checking import checked, left, ops

both_passes = pytest.mark.parametrize("each", [Simplify, FoldConstants])
CONV = {"w": random(2, 2, 3, 3), "scale": random(2, 1, 1), "pads": [0, 0, 1, 1, 0, 0, 1, 1]}


@both_passes
@pytest.mark.parametrize(
    "draw",
    [
        "RandomNormal<shape=[1,4]>()",
        "RandomUniformLike(half)",
        "Bernoulli(half)",
        "Multinomial<sample_size=4>(half)",
        "Dropout(half, ratio, training)",
    ],
)
def test_random_operators_are_neither_folded_nor_merged(each, draw):
    text = f"""g (float[1,4] x) => (float[1,4] y) {{
        a = {draw} b = {draw} c = Cast<to=1>(a) d = Cast<to=1>(b) y = Sum(x, c, d) }}"""
    model = parsed(text, half=np.full((1, 4), 0.5, np.float32), ratio=np.float32(0.5), training=True)
    assert ops(rewritten(model, each())[0]).count(ops(model)[0]) == 2


@both_passes
@pytest.mark.parametrize(
    "big", ["ConstantOfShape<value=float[1] {2.0}>(sizes)", "Tile(one, sizes)", "Expand(one, sizes)"]
)
def test_the_file_stays_small(each, big):
    text = f"g (float[4096,4096] x) => (float[4096,4096] y) {{ c = {big} y = Add(x, c) }}"
    result, _ = rewritten(parsed(text, sizes=[4096, 4096], one=np.ones((1, 1), np.float32)), each())
    assert len(result.graph.node) == 2
    assert result.ByteSize() < 1000


@both_passes
@pytest.mark.parametrize("side", [4, 64])
@pytest.mark.parametrize(
    "widen",
    [
        "d = DequantizeLinear(w, scale)",
        "t = DequantizeLinear(w, scale) d = Transpose(t)",
        "c = Cast<to=1>(w) d = Mul(c, scale)",
    ],
)
def test_quantized_weights_stay_quantized(each, side, widen):
    text = f"g (float[2,{side}] x) => (float[2,{side}] y) {{ {widen} y = MatMul(x, d) }}"
    model = parsed(text, w=(random(side, side) * 20).astype(np.int8), scale=np.float32(0.1))
    result = checked(model, simplify=each)
    assert [tensor.data_type for tensor in result.graph.initializer if tensor.dims] == [TensorProto.INT8]


def test_quantize_dequantize_patterns_stay_whole():
    text = """g (float[2,4] x) => (float[2,4] y) {
        q = QuantizeLinear(x, s) d1 = DequantizeLinear(q, s) d2 = DequantizeLinear(q, s)
        wq = QuantizeLinear(w, s) wd = DequantizeLinear(wq, s) m = MatMul(d1, wd) a = Add(m, b)
        r = Reshape(d2, same) rq = QuantizeLinear(r, s) rd = DequantizeLinear(rq, s) y = Add(a, rd) }"""
    model = parsed(text, s=np.float32(0.1), w=random(4, 4), b=random(4), same=[2, 4])
    assert checked(model).graph.node == model.graph.node


@both_passes
def test_metadata_and_doc_strings_are_kept(each):
    text = """g (float[1,2,4,4] x) => (float[1,2,2,2] y) {
        n = Neg(scale) ["/block/conv/Conv"] a = Conv(x, w) m = Mul(a, n) ["/block/Relu"] r = Relu(m)
        y = Identity(r) }"""
    model = parsed(text, **CONV)
    described = [model, model.graph, model.graph.node[1], model.graph.node[3], model.graph.output[0]]
    for index, proto in enumerate(described):
        proto.doc_string = f"doc {index}"
        proto.metadata_props.add(key="owner", value=str(index))
    result = checked(model, simplify=each)
    nodes = {node.name: node for node in result.graph.node}
    kept = [result, result.graph, nodes["/block/conv/Conv"], nodes["/block/Relu"], result.graph.output[0]]
    assert [(p.doc_string, p.metadata_props) for p in kept] == [(p.doc_string, p.metadata_props) for p in described]


def test_a_fused_node_stays_in_its_module():
    text = 'g (float[2,4] x) => (float[2,3] y) { ["/head/fc/MatMul"] a = MatMul(x, w) ["/head/Add"] y = Add(a, b) }'
    result = checked(parsed(text, w=random(4, 3), b=random(3)))
    assert ops(result) == ["Gemm"]
    assert graphkit.analyze(result).total("head.fc") == 24


def test_outputs_keep_their_names():
    assert left("g (float[2] x) => (float[2] out) { r = Relu(x) out = Identity(r) }") == "Relu"
    assert left("g (float[2] x) => (float[2] out) { out = Identity(x) }") == "Identity"
    assert left("g (float[2] x) => (float[2] out, float[2] r) { r = Relu(x) out = Identity(r) }") == "Relu Identity"
    assert (
        left("g (float[2] unused) => (float[2] a, float[2] b) { a = Neg(w) b = Neg(w) }", w=random(2))
        == "Constant Constant"
    )


OVERRIDABLE = "g (float[2] x, float[2] w) => (float[2] y) { n = Neg(w) y = Add(x, n) }"


@both_passes
def test_an_initializer_that_is_an_input_can_still_be_fed(each):
    result, log = rewritten(parsed(OVERRIDABLE, w=random(2)), each())
    assert run_onnx(result, {"x": np.float32([1, 2]), "w": np.float32([10, 20])})[0].tolist() == [-9, -18]
    assert any("'w'" in note and "also an input" in note for note in log.steps[0].notes)


def test_no_rule_takes_such_an_initializer_for_a_constant():
    text = """g (float[1,2,4,4] x, float[2,1,1] scale, float one, bool yes) => (float[1,2,2,2] y) {
        a = Conv(x, w) b = Mul(a, scale) c = Mul(b, one) d = Mul(c, twin) y = Where(yes, d, c) }"""
    model = parsed(text, one=np.float32(1), twin=CONV["scale"], yes=True, w=CONV["w"], scale=CONV["scale"])
    assert checked(model) == model


@both_passes
def test_initializers_can_be_frozen(each):
    result, _ = rewritten(parsed(OVERRIDABLE, w=random(2)), each(freeze_initializers=True))
    assert (ops(result), [info.name for info in result.graph.input]) == (["Add"], ["x"])


@both_passes
def test_at_ir_3_initializers_are_constants_and_listed_as_inputs(each):
    result = checked(parsed(OVERRIDABLE, opset=8, ir_version=3, w=random(2)), simplify=each)
    assert (ops(result), [info.name for info in result.graph.input]) == (["Add"], ["x", "n"])


@both_passes
def test_a_float_constant_stays_float32(each):
    model = parsed("g (float[2] x) => (float[2] y) { c = Constant<value_float=1.5>() y = Add(x, c) }")
    assert [tensor.data_type for tensor in checked(model, simplify=each).graph.initializer] == [TensorProto.FLOAT]


@both_passes
def test_shape_with_a_start_folds(each):
    result = checked(parsed("g (float[1,3,8,6] x) => (int64[2] y) { y = Shape<start=2>(x) }"), simplify=each)
    assert numpy_helper.to_array(result.graph.node[0].attribute[0].t).tolist() == [8, 6]


def test_a_branch_with_its_own_initializer_is_inlined():
    text = """g (float[2] x) => (float[2] y) { y = If(yes) <
        then_branch = t () => (float[2] r) <float[2] own = {1.0, 2.0}> { r = Add(x, own) },
        else_branch = e () => (float[2] r) <float[2] own = {3.0, 4.0}> { r = Mul(x, own) }> }"""
    assert left(text, yes=True) == "Add"


@pytest.mark.parametrize(
    ("nodes", "kept"),
    [
        ("p = Pad(x, pads) y = Conv(p, w) z = Relu(p)", "Pad Conv Relu"),
        ("z = Pad(x, pads) y = Conv(z, w)", "Pad Conv"),
        ("a = Conv(x, w) y = Mul(a, scale) z = Relu(a)", "Conv Mul Relu"),
        ("z = Conv(x, w) y = Add(z, scale)", "Conv Add"),
    ],
)
def test_no_fusion_changes_another_consumer(nodes, kept):
    assert left(f"g (float[1,2,4,4] x) => (float[1,2,?,?] y, float[1,2,?,?] z) {{ {nodes} }}", **CONV) == kept


@both_passes
def test_a_dynamic_model_stays_dynamic(each):
    text = """g (float[N,4] x) => (float[N,2,2] y) {
        s = Shape(x) n = Gather(s, first) t = Concat<axis=0>(n, rest) y = Reshape(x, t) }"""
    assert ops(checked(parsed(text, first=[0], rest=[2, 2]), sizes=(1, 7), simplify=each))[-1] == "Reshape"


def test_unknown_operators_are_left_alone():
    text = """g (float[2] x) => (float[2] y) {
        a = acme.Identity(w) b = acme.Identity(w) i = Identity(b) y = acme.Add(a, i) }"""
    result, _ = rewritten(parsed(text, domains={"acme": 1}, w=random(2)), Simplify())
    assert [(node.op_type, *node.input) for node in result.graph.node] == [
        ("Identity", "w"),
        ("Identity", "w"),
        ("Add", "a", "b"),
    ]


def test_the_ready_pipeline_writes_the_same_bytes_under_any_hash_seed(tmp_path):
    model = max(map(random_model, range(12)), key=onnx.ModelProto.ByteSize)
    onnx.save(model, tmp_path / "m.onnx")
    written = set()
    for seed in "12":
        done = cli("run", "simplify", "m.onnx", cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        assert done.returncode == 0, done.stderr
        written.add((tmp_path / "m.simplified.onnx").read_bytes())
    assert len(written) == 1
    assert len(written.pop()) < model.ByteSize()


def test_the_portable_pipeline_inlines_a_function_and_simplifies_its_body():
    text = """g (float[N,4] x) => (float[N,3] y) { y = local.Linear(x, w, b) }
        <domain: "local", opset_import: ["": 18]> Linear (x, w, b) => (y) { a = MatMul(x, w) y = Add(a, b) }"""
    graph = graphkit.load(parsed(text, domains={"local": 1}, w=random(4, 3), b=random(3)))
    steps = Pipeline.from_yaml("portable").run(graph).steps
    assert [step.name for step in steps] == ["decompose", "simplify", "verify"]
    assert [node.op for node in graph] == ["Gemm"]


@pytest.mark.parametrize(
    ("skip", "kept"),
    [
        ((), "Conv"),
        (("fuse_pad",), "Pad Conv"),
        (("Pad",), "Pad Conv"),
        (("conv",), "Pad Conv Mul"),
        (("Neg", "LSTM"), "Neg Conv Mul"),
        (("fold_constants",), "Neg Conv Mul"),
        (("dead_code",), "Exp Conv"),
        (("remove_identity", "fuse_scale"), "Conv Mul Identity"),
    ],
)
def test_rules_and_operators_can_be_skipped(skip, kept):
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
        dead = Exp(x) n = Neg(scale) p = Pad(x, pads) a = Conv(p, w) m = Mul(a, n) y = Identity(m) }"""
    assert " ".join(ops(checked(parsed(text, **CONV), skip=skip))) == kept


def test_skipping_every_rule_changes_nothing():
    flat = [model for model in map(random_model, range(10)) if not {"If", "Loop"} & set(ops(model))]
    assert flat
    for model in flat:
        assert rewritten(model, Simplify(skip=RULE_NAMES))[0].graph.node == model.graph.node


def test_a_rule_that_never_ends_is_named(monkeypatch):
    @rule("Neg")
    def again(node, edit):
        edit.replace(node, "Neg", node.inputs)

    monkeypatch.setattr("graphkit.passes.simplify.RULES", [again])
    with pytest.raises(GraphkitError, match="the rule again never ends"):
        rewritten(parsed(OVERRIDABLE), Simplify())


@pytest.mark.parametrize(("typo", "meant"), [("fuse_batchnorm", "fuse_batch_norm"), ("Reshpe", "Reshape")])
def test_a_mistyped_name_gets_the_nearest(typo, meant):
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        rewritten(parsed(OVERRIDABLE), Simplify(skip=(typo,)))


def test_the_manual_names_every_rule():
    manual = (Path(__file__).parents[2] / "docs/reference/simplify.md").read_text()
    assert [name for name in RULE_NAMES if f"`{name}`" not in manual] == []


def stack_of_layers(count, channels):
    nodes = [f"c{i} = Conv(x{i}, w{i}) m{i} = Mul(c{i}, two) x{i + 1} = Identity(m{i})" for i in range(count)]
    weights = {f"w{i}": random(channels, channels, 1, 1, seed=i) for i in range(count)}
    kind = f"float[1,{channels},1,1]"
    return parsed(f"g ({kind} x0) => ({kind} x{count}) {{ {' '.join(nodes)} }}", two=np.float32(2), **weights)


def test_a_longer_graph_takes_no_more_inferences(monkeypatch):
    runs, run = [], Inference.run
    monkeypatch.setattr(Inference, "run", lambda self: runs.append(len(self.graph.nodes)) or run(self))
    result, _ = rewritten(stack_of_layers(400, 2), Simplify())
    assert ops(result) == ["Conv"] * 400
    assert len(runs) <= 4


def test_memory_follows_one_tensor_and_not_the_model(tmp_path):
    onnx.save(stack_of_layers(24, 512), tmp_path / "m.onnx")  # 24 tensors of 1 MiB
    graph = graphkit.load(tmp_path / "m.onnx")
    graphkit.analyze(graph)
    tracemalloc.start()
    Pipeline([Simplify()]).run(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(graph.nodes) == 24
    assert peak < 6 << 20


def test_absent_weights_stop_only_the_rules_that_need_them(tmp_path):
    onnx.save(stack_of_layers(2, 64), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    graph = graphkit.load(tmp_path / "m.onnx")
    Pipeline([Simplify()]).run(graph)
    assert [node.op for node in graph] == ["Conv", "Mul"] * 2
