import json
import tracemalloc

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import build_app
from graphkit.errors import GraphkitError, UsageError
from tests.helpers import parsed, random, run_onnx

LAYERS = 4


def network(*, changed=None, dtype=np.float32, batch="N", names="h", ports=("x", "y")):
    """Layers of MatMul and Tanh, of which one may have other weights."""
    kind, (source, result) = {np.float32: "float", np.float16: "float16"}[dtype], ports
    lines, stored, last = [], {}, source
    for index in range(LAYERS):
        stored[f"w{index}"] = (random(16, 16, seed=index) / (3.9 if index == changed else 4)).astype(dtype)
        product, output = f"{names}{index}", result if index == LAYERS - 1 else f"{names}_tanh{index}"
        lines.append(f"{product} = MatMul({last}, w{index}) {output} = Tanh({product})")
        last = output
    model = parsed(
        f"g ({kind}[{batch},16] {source}) => ({kind}[{batch},16] {result}) {{ {' '.join(lines)} }}", **stored
    )
    for index, node in enumerate(model.graph.node if names == "h" else ()):
        node.name = f"/layers.{index // 2}/{node.op_type}"
    return model


def pair(inputs, a, b, /, **stored):
    return (parsed(f"g ({inputs}) => (y) {{ {body} }}", **stored) for body in (a, b))


def test_the_errors_are_those_of_the_runtimes_results():
    a, b, feeds = network(), network(changed=2), {"x": random(3, 16)}
    old, new = (run_onnx(model, feeds)[0].astype(float).ravel() for model in (a, b))
    found = graphkit.compare(a, b, inputs=feeds)
    norm = np.linalg.norm
    expected = norm(new - old) / norm(old), abs(new - old).max(), old @ new / norm(old) / norm(new)
    assert found.outputs["y"][:3] == pytest.approx(expected)
    assert not found and graphkit.compare(a, b, inputs=feeds, tolerance=1.01 * expected[0])


@pytest.mark.parametrize("options", [{}, {"names": "t", "ports": ("in", "out")}, {"batch": 5}])
def test_the_first_drift_is_found_by_name_or_by_place(options):
    drift = graphkit.compare(network(), network(changed=2, **options)).first_drift
    assert drift[:3] == ("h2", "/layers.2/MatMul", "layers.2")
    assert drift.relative_error == pytest.approx(4 / 3.9 - 1, rel=1e-3)
    same = graphkit.compare(network(), network(**options))
    assert same.agrees and same.first_drift is None and not same.unchecked


def test_the_default_tolerance_follows_the_coarser_type():
    for models in (network(), network(dtype=np.float16)), (network(dtype=np.float16), network()):
        error = graphkit.compare(*models).outputs["y"]
        assert 1e-4 < error.relative_error < error.tolerance == 1e-2
    quantized = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    found = graphkit.compare(*pair("float[99] x", "y = Identity(x)", quantized, s=np.float32(0.04), z=np.int8(0)))
    assert found.agrees and found.tolerance_from == "8 bits"


def test_an_overflow_in_float16_shows():
    body = "h = Cast<to={}>(x) s = Mul(h, h) m = ReduceMean(s) r = Sqrt(m) d = Div(h, r) y = Cast<to=1>(d)"
    found = graphkit.compare(*pair("float[64] x", body.format(1), body.format(10)), inputs={"x": 300 * random(64)})
    assert found.outputs["y"].relative_error == 1 and found.first_drift.tensor == "s"
    json.dumps(found.to_dict(), allow_nan=False)


def test_a_reused_name_and_rounding_noise_are_no_drift():
    a = "h = Mul(x, two) g = Neg(h) r = Tanh(g) m = ReduceMean(r) c = Sub(r, m) n = ReduceMean(c) y = Add(c, n)"
    b = a.replace("h = Mul(x, two) g = Neg(h) r = Tanh(g)", "h = Mul(x, other) r = Tanh(h)")
    stored = {"two": np.float32(2), "other": np.float32(-2.0000002)}
    assert graphkit.compare(*pair("float[99] x", a, b, **stored)).first_drift is None


def test_names_that_two_exports_give_to_different_tensors_are_no_drift():
    a = "t1 = Gather(x, i) t2 = Gather(x, j) y = Add(t1, t2)"
    b = "t2 = Gather(x, i) t1 = Gather(x, j) y = Add(t1, t2)"
    assert graphkit.compare(*pair("float[2,99] x", a, b, i=0, j=1)).first_drift is None


def test_a_difference_at_other_magnitudes_or_sizes_is_found():
    stored = {"a": np.float32(0), "b": np.float32(6)}
    assert not graphkit.compare(*pair("float[9] x", "y = Relu(x)", "y = Clip(x, a, b)", **stored))
    frozen = graphkit.compare(*pair("float[N] x", "y = Abs(x)", "r = Reshape(x, s) y = Abs(r)", s=np.int64([2])))
    assert "B does not run" in frozen.outputs["y"].problem


def test_sizes_and_values_can_be_given():
    a, b = pair("float[N] x, int64 k", "y = Abs(x)", "f = Cast<to=1>(k) a = Abs(x) y = Mul(a, f)")
    graph = graphkit.load(a)
    found = graphkit.compare(graph, b, dims={"N": 7}, values={"k": 1})
    assert found.agrees and "x [7]" in found.inputs
    assert not graphkit.compare(graph, b)


def test_interfaces_that_do_not_match():
    one, two = (
        parsed("g (float[4] x) => (y) { y = Abs(x) }"),
        parsed("g (float[4] x) => (y, z) { y = Abs(x) z = Neg(x) }"),
    )
    assert graphkit.compare(two, one).outputs["z"].problem == "has no partner in B"
    assert graphkit.compare(one, two).unchecked == ("the output 'z', which only B has",)
    with pytest.raises(UsageError, match="input 'z'"):
        graphkit.compare(one, parsed("g (float[4] x, float[4] z) => (y) { y = Add(x, z) }"))
    with pytest.raises(GraphkitError, match="B does not run"):
        graphkit.compare(one, parsed("g (float[5] x) => (y) { y = Abs(x) }"))
    with pytest.raises(UsageError, match="tolerance"):
        graphkit.compare(one, one, tolerance=-1)


def test_activations_are_not_all_held(monkeypatch):
    monkeypatch.setattr("graphkit.runtime.evaluate.STAGE_BYTES", 3 << 20)
    body = " ".join(f"t{index + 1} = Sin(t{index})" for index in range(30))
    model, feeds = parsed(f"g (float[262144] t0) => (t30) {{ {body} }}"), {"t0": random(262144)}
    tracemalloc.start()
    found = graphkit.compare(model, model, inputs=feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.tensors_compared == 30 and peak < 25 << 20  # Each model has 30 MiB of them.


def command(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)))


def test_the_command(tmp_path):
    a, b = tmp_path / "a.onnx", tmp_path / "b.onnx"
    onnx.save(network(), a)
    onnx.save(network(changed=1), b)
    result = command("compare", a, b, "--format", "json")
    found = json.loads(result.stdout)
    assert result.exit_code == 3 and {"relative_error", "max_error", "cosine"} <= found["outputs"]["y"].keys()
    assert [found["first_drift"][key] for key in ("tensor", "node", "module")] == ["h1", "/layers.1/MatMul", "layers.1"]
    assert "The models differ" in command("compare", a, b).stdout
    assert command("compare", a, b, "--tolerance", "0.5", "--format", "csv").exit_code == 0
    assert json.loads(command("compare", a, a, "--format", "json").stdout)["first_drift"] is None


def test_require_full_exits_with_3_and_writes_nothing(tmp_path):
    onnx.save(parsed("g (float[4] x) => (y) { v = Neg(w) y = Mul(x, v) }", w=np.float32([0])), tmp_path / "m.onnx")
    (tmp_path / "p.yaml").write_text("passes: [fold_constants, verify: {require: full}]")
    result = command("run", tmp_path / "p.yaml", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx")
    assert result.exit_code == 3 and "constant" in result.stderr and not (tmp_path / "out.onnx").exists()
