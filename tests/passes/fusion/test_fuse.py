import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import UsageError
from graphkit.passes.decompose import Decompose
from graphkit.passes.fuse import Fuse
from graphkit.passes.simplify import Simplify
from tests.helpers import cli, parsed, random, rewritten, run_onnx, single_node
from tests.passes.fusion.fusing import declared, feeds_for, fused

SCALARS = {name: np.float32(value) for name, value in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
ATTENTION = """keys = Transpose<perm = [0, 1, 3, 2]>(x)  scores = MatMul(x, keys)
    ["/layer.0/attn/Softmax"] p = Softmax(scores)  mixed = MatMul(p, x)"""
GELU = """scaled = Div(mixed, root)  ["/layer.0/act/Erf"] curve = Erf(scaled)  gate = Add(curve, one)
    doubled = Mul(mixed, gate)  y = Mul(doubled, half)"""


def block(opset=18):
    return declared(parsed(f"g (float[B,2,L,4] x) => (y) {{ {ATTENTION} {GELU} }}", opset, **SCALARS))


@pytest.mark.parametrize(
    ("own", "allowed", "summary", "opset"),
    [
        (18, None, "nothing fused", 18),
        (20, None, "1 Gelu", 20),
        (23, None, "1 Gelu, 1 Attention", 23),
        (18, 21, "1 Gelu", 21),
        (13, 24, "1 Gelu, 1 Attention", 24),
        (23, 20, "1 Gelu", 23),
    ],
)
def test_the_opset_limits_the_operators(own, allowed, summary, opset):
    result = fused(block(own), opset=allowed)
    assert result.log.splitlines()[0] == summary and result.model.opset_import[0].version == opset
    assert ("`opset: 23`" in result.log) == ("Attention" not in summary)


def test_a_model_with_nothing_to_fuse_keeps_its_opset():
    model = declared(parsed("g (float[2,3] x) => (y) { y = Softmax(x) }", 13))
    result = fused(model)
    assert result.log == "nothing fused" and result.model.opset_import[0].version == 13


@pytest.mark.parametrize("skip", ["attention", "layer.0.attn", "*.attn"])
def test_skip(skip):
    assert fused(block(), skip=(skip,)).log.startswith("1 Gelu\n")


def test_bad_options():
    with pytest.raises(UsageError, match="Attention"):
        rewritten(block(), Fuse(skip=("Atention",)))
    with pytest.raises(UsageError, match="not 999"):
        rewritten(block(), Fuse(opset=999))


def test_modules_and_metadata_stay():
    model = block()
    model.graph.node[2].metadata_props.add(key="owner", value="me")
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    result = fused(model).model
    attention, gelu = graphkit.load(result)
    assert (attention.module, gelu.module, attention.metadata["owner"]) == ("layer.0.attn", "layer.0.act", "me")
    assert result.metadata_props == model.metadata_props


@pytest.mark.parametrize("taken", [True, False])
def test_both_branches_of_an_if(taken):
    body = f"b () => (float[B,2,L,4] y) {{ {ATTENTION} {GELU} }}"
    text = f"g (float[B,2,L,4] x, bool c) => (z) {{ z = If<then_branch = {body}, else_branch = {body}>(c) }}"
    model = declared(parsed(text, **SCALARS))
    result, _ = rewritten(model, Fuse(opset=23))
    onnx.checker.check_model(result, full_check=True)
    assert [node.op for node in graphkit.load(result).walk()] == ["If", *["Attention", "Gelu"] * 2]
    feeds = feeds_for(model) | {"c": np.array(taken)}
    np.testing.assert_allclose(run_onnx(result, feeds)[0], run_onnx(model, feeds)[0], atol=1e-5)


def test_a_constant_that_a_caller_may_override_is_not_built_in():
    model = block()
    model.graph.input.append(onnx.helper.make_tensor_value_info("root", onnx.TensorProto.FLOAT, []))
    assert fused(model).log.startswith("1 Attention\n")


@pytest.mark.parametrize("simplifies", [False, True])
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("LayerNormalization", {"x": (2, 3, 8), "g": (8,), "b": (8,)}, {}),
        ("LayerNormalization", {"x": (2, 3, 8), "g": (3, 8)}, {"axis": 1}),
        ("RMSNormalization", {"x": (2, 3, 8), "g": (8,)}, {}),
        ("Gelu", {"x": (2, 8)}, {}),
        ("Gelu", {"x": (2, 8)}, {"approximate": "tanh"}),
        ("RotaryEmbedding", {"x": (2, 4, 3, 8), "c": (2, 3, 4), "s": (2, 3, 4)}, {}),
        (
            "RotaryEmbedding",
            {"x": (2, 4, 3, 8), "c": (2, 3, 2), "s": (2, 3, 2)},
            {"interleaved": 1, "rotary_embedding_dim": 4},
        ),
        ("Attention", {"q": (2, 4, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 8), "m": (3, 5)}, {}),
        (
            "Attention",
            {"q": (2, 3, 8), "k": (2, 3, 8), "v": (2, 3, 8)},
            {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0},
        ),
    ],
)
def test_it_undoes_decompose(op, inputs, attrs, simplifies):
    model = declared(single_node(op, inputs, opset=23, **attrs))
    spelled_out, _ = rewritten(model, Decompose(ops=(op,)), *([Simplify()] if simplifies else []))
    result = fused(spelled_out, sizes=({},))
    assert op not in [node.op_type for node in spelled_out.graph.node] and result.ops[op] == 1, result.log


def test_the_command_with_weights_on_disk(tmp_path):
    text = f"g (float[B,2,L,64] z) => (y) {{ x = MatMul(z, w) {ATTENTION} {GELU} }}"
    model = declared(parsed(text, w=random(64, 32) / 8, **SCALARS))
    feeds = feeds_for(model)
    expected = run_onnx(model, feeds)[0]
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True)
    done = cli("convert", "a.onnx", "-o", "b.onnx", "--fuse", "--opset", 23, cwd=tmp_path)
    assert done.returncode == 0 and "fuse: 1 Gelu, 1 Attention" in done.stdout and "verify:" in done.stdout
    np.testing.assert_allclose(run_onnx(tmp_path / "b.onnx", feeds)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("opset", "ops"), [(23, {"Attention": 2}), (18, {"attend": 2})])
def test_local_functions_are_inlined_only_to_be_fused(opset, ops):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[B,2,L,4] x) => (float[B,2,L,4] y) {{ h = local.attend(x)  y = local.attend(h) }}
        <domain: "local", opset_import: ["": 18]> attend (x) => (mixed) {{ {ATTENTION} }}""")
    result = fused(model, opset=opset)
    assert result.ops == ops
    assert ("1 local function inlined" if opset == 23 else "`--opset 23` fuses") in result.log
