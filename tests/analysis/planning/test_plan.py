"""A plan is safe if a model runs within it, and good if it is near its lower bound."""

import json
import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from typer.testing import CliRunner

import graphkit
from graphkit.analysis.planning.buffers import Buffer
from graphkit.analysis.planning.offsets import assign_offsets
from graphkit.cli import app
from tests.analysis.planning.branching import branching_model
from tests.helpers import parsed, random, run_onnx


def plan_of(model, **options):
    return graphkit.analyze(model, memory_plan=options.pop("memory_plan", True), **options).memory_plan()


def sharing(plan):
    return sorted(" ".join(buffer["tensors"]) for buffer in plan["buffers"])


def run_in_arena(model, plan, feeds, kernels=None):
    """Every activation is read from and written to its place, and memory that no buffer holds is scrambled."""
    arena = np.zeros(plan["arena_bytes"], np.uint8)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    homes, views = {name: buffer for buffer in plan["buffers"] for name in buffer["tensors"]}, {}

    def write(name, data):
        assert homes[name]["bytes"] == data.nbytes
        views[name] = arena[homes[name]["offset"] :][: data.nbytes].view(data.dtype).reshape(data.shape)
        views[name][...] = data

    for name, data in feeds.items():
        write(name, data)
    for index, nodes in (kernels or {index: [node] for index, node in enumerate(model.graph.node)}).items():
        values = stored | views
        for node in nodes:
            results = ReferenceEvaluator(node).run(None, {name: values[name] for name in node.input})
            values[node.output[0]] = np.array(results[0])
        result = nodes[-1].output[0]
        write(result, values[result])
        if any(node.op_type in ("MatMul", "Concat") for node in nodes):  # These cannot work in place.
            assert not any(np.shares_memory(views[result], views[n]) for n in nodes[0].input if n in views)
        held = np.zeros(len(arena), bool)
        for buffer in plan["buffers"]:
            held[buffer["offset"] :][: buffer["bytes"]] |= buffer["first"] <= index <= buffer["last"]
        arena[~held] = 0x7F
    return [views[output.name] for output in model.graph.output]


@pytest.mark.parametrize("seed", range(25))
def test_a_model_runs_within_its_plan(seed):
    model, feeds = branching_model(seed, 40), {"x": random(1, 32)}
    plan = plan_of(model)
    for found, expected in zip(run_in_arena(model, plan, feeds), run_onnx(model, feeds), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    alive = [sum(b["bytes"] for b in plan["buffers"] if b["first"] <= index <= b["last"]) for index in range(41)]
    assert max(alive) == plan["lower_bound_bytes"] <= plan["arena_bytes"] <= 1.05 * max(alive)
    assert all(buffer["offset"] % 16 == 0 for buffer in plan["buffers"])
    assert sum(plan["peak"]["tensors"].values()) == plan["peak_activation_bytes"] >= max(alive)


@pytest.mark.parametrize(
    ("nodes", "outputs", "buffers"),
    [
        ("a = Flatten(x) b = Relu(a) y = Softmax(b)", "y", ["x a b y"]),
        ("a = Relu(x) y = Add(a, x)", "y", ["a y", "x"]),
        ("v = Identity(x) a = Neg(x) y = Mul(v, a)", "y", ["a", "x v y"]),  # A view keeps its base from being lost.
        ("a = Relu(x) y = Neg(a)", "a, y", ["x a", "y"]),
        ("m = ReduceMax(x) y = Add(m, x)", "y", ["m", "x y"]),
        ("a = Cast <to = 10> (x) y = Neg(a)", "y", ["a y", "x"]),
        ("y = Transpose(x)", "y", ["x", "y"]),
        ("y = LayerNormalization <axis = 0> (x, x)", "y", ["x", "y"]),
    ],
)
def test_which_tensors_share_a_buffer(nodes, outputs, buffers):
    assert sharing(plan_of(parsed(f"g (float[4,4] x) => ({outputs}) {{ {nodes} }}"))) == buffers


def quantized(outputs="y"):
    nodes = """d = DequantizeLinear(x, s, z) v = DequantizeLinear(w, s, z) m = MatMul(d, v) r = Relu(m)
        q = QuantizeLinear(r, s, z) e = DequantizeLinear(q, s, z)
        f = Flatten <axis = 0> (e) y = QuantizeLinear(f, s, z)"""
    weight = np.arange(16 * 32).reshape(16, 32).astype(np.int8)
    return parsed(f"g (int8[4,16] x) => ({outputs}) {{ {nodes} }}", w=weight, s=np.float32(0.01), z=np.int8(0))


def test_a_qdq_group_has_no_float_tensors():
    model, feeds = quantized(), {"x": np.arange(64, dtype=np.int8).reshape(4, 16)}
    plan = plan_of(model)
    assert sharing(plan) == ["q y", "x"] and plan["arena_bytes"] == 64 + 128 and plan["integer_groups"] == 2
    nodes = list(model.graph.node)
    assert np.array_equal(run_in_arena(model, plan, feeds, {2: nodes[:5], 6: nodes[5:]})[0], run_onnx(model, feeds)[0])


def test_a_float_tensor_that_is_needed_elsewhere_exists():
    assert sharing(plan_of(quantized("y, d"))) == ["d", "q y", "x"]
    assert sharing(plan_of(quantized("y, r"))) == ["d", "m r", "q y", "x"]


def beside_a_group(reader):
    nodes = f"d = DequantizeLinear(x, s) n = {reader}(d) t = Transpose(d) y = QuantizeLinear(t, s)"
    return plan_of(parsed(f"g (uint8[4,16] x) => (y, n) {{ {nodes} }}", s=np.float32(0.01)))


def test_a_shape_needs_no_float_tensor():
    assert sharing(beside_a_group("Shape")) == ["n", "x", "y"]


def test_a_float_tensor_that_exists_outlives_every_node_that_names_it():
    assert sharing(beside_a_group("Neg")) == ["d", "n", "x", "y"]


def test_a_qdq_report_says_what_it_counts_and_keeps_its_json():
    report = graphkit.analyze(quantized())
    assert "This is a QDQ model" in str(report)
    assert next(line for line in str(report).splitlines() if line.startswith("MatMul")).split()[6] == "512"
    assert report.by_operator(metric="params") == {"DequantizeLinear": 512}


def test_nonzero_parameters_are_shown_beside_the_parameters():
    """The weight counts from 0 to 511 in 8 bits, so it has two zeros."""
    lines = str(graphkit.analyze(quantized(), sparsity=True)).splitlines()
    assert {"512", "510"} <= set(next(line for line in lines if line.startswith("MatMul")).split())


def test_bodies_and_functions_get_scratch_space():
    branch = """g (float[64] x, bool c) => (y) { y = If(c) <then_branch = t () => (b) { a = Concat <axis = 0> (x, x)
        b = ReduceSum(a) }, else_branch = e () => (d) { d = ReduceMax(x) }> }"""
    call = """g (float[64] x) => (y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 18]> F (x) => (y) { a = Concat <axis = 0> (x, x) y = ReduceSum(a) }"""
    for model, scratch in ((parsed(branch), 512 + 4), (parsed(call, domains={"my": 1}), 512)):
        plan = plan_of(model, memory_plan=4)
        assert [buffer["bytes"] for buffer in plan["buffers"] if not buffer["tensors"]] == [scratch]
        assert plan["peak"]["inner_bytes"] == scratch and plan["arena_bytes"] >= 256 + 4 + scratch


def test_a_wide_graph_is_placed_without_overlap():
    rng = np.random.default_rng(0)
    buffers = [Buffer(int(rng.integers(1, 999)), n, n + int(rng.integers(0, 3000))) for n in range(3000)]
    arena = assign_offsets(buffers, 8)
    for moment in (500, 1500, 2999):
        spans = sorted((b.offset, b.offset + b.bytes) for b in buffers if b.first <= moment <= b.last)
        assert all(a[1] <= b[0] for a, b in zip(spans, [*spans[1:], (arena, 0)], strict=True))


def test_sizes_from_data_need_numbers():
    model = parsed("g (float[8] x) => (y) { i = NonZero(x) y = Neg(i) }")
    with pytest.raises(graphkit.GraphkitError, match="nonzero_1"):
        plan_of(model)
    for given in ({"dims": {"nonzero_1": 4}}, {"inputs": {"x": np.float32([1, 0] * 4)}}):
        assert plan_of(model, **given)["arena_bytes"] == 32 + 32
    with pytest.raises(graphkit.GraphkitError, match="'y' cannot be given a place"):
        plan_of(parsed("g (float[8] x) => (y) { y = Mystery(x) }"))
    with pytest.raises(graphkit.GraphkitError, match="memory_plan=True"):
        graphkit.analyze(model).memory_plan()


def test_the_command(tmp_path):
    path = str(tmp_path / "m.onnx")
    onnx.save(parsed("g (float[n,4] x) => (y) { [fc] a = MatMul(x, w) y = Relu(a) }", w=random(4, 12)), path)

    def run(*arguments):
        return CliRunner().invoke(app, [*arguments[:1], path, *arguments[1:]])

    assert run("memory").exit_code == 2 and "--dim n=" in run("memory").stderr
    assert "fullest at node 0, MatMul 'fc'" in run("memory", "--dim", "n=2").stdout
    plan = json.loads(run("memory", "--dim", "n=2", "--format", "json").stdout)
    assert (plan["arena_bytes"], plan["peak"]["tensors"]) == (32 + 96, {"a": 96, "y": 96})
    assert len(run("memory", "--dim", "n=2", "--format", "csv").stdout.splitlines()) == 4
    assert run("memory", "--dim", "n=2", "--align", "12").exit_code == 2
    assert [run("cost", "--dim", "n=2", "--budget", f"arena_bytes={size}").exit_code for size in (128, 127)] == [0, 3]
    assert pickle.loads(pickle.dumps(graphkit.analyze(path, dims={"n": 2}, memory_plan=True))).memory_plan() == plan
