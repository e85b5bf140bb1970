import re
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from graphkit.errors import GraphkitError, GraphkitWarning
from graphkit.passes import Outcome, Pass
from graphkit.passes.convert_opset import ConvertOpset
from graphkit.passes.decompose import Decompose
from graphkit.passes.extract import Extract
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.verify import Mismatch, Verify
from tests.helpers import parsed, random, rewritten


@dataclass
class Planted(Pass):
    edit: Callable

    def run(self, graph, run):
        self.edit(graph)
        graph.touch()
        return Outcome("")


def scaled(name, factor):
    def edit(graph):
        value = next(each for each in graph.initializers if each.name == name)
        data = value.tensor.array()
        graph.store(value, (data * factor).astype(data.dtype))

    return Planted(edit)


def swapped(old, new):
    def edit(graph):
        next(node for node in graph.walk() if node.op == old).op = new

    return Planted(edit)


def network(scale=1.0, dtype=np.float32):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    body = "v = Neg(w) h = MatMul(x, v) r = Relu(h) y = MatMul(r, u)"
    stored = {"w": random(32, 32).astype(dtype), "u": (random(32, 8) * scale).astype(dtype)}
    return parsed(f"g ({kind}[N,32] x) => ({kind}[N,8] y) {{ {body} }}", 13, **stored)


def report(model, *passes, **options):
    step = rewritten(model, *passes, **options)[1].steps[-1]
    return "\n".join([step.summary, *step.notes])


LAST_BIT = 1 + 2**-23


def test_right_passes():
    text = report(network(), FoldConstants(), ConvertOpset(18), Verify())
    found = re.fullmatch(r"largest difference ([^ ;]+).*; 1 tensor on seeded inputs \(x \[2, 32\]\)", text)
    assert float(found[1]) < 1e-4


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_a_wrong_pass_among_right_ones_is_named_at_any_magnitude(scale):
    with pytest.raises(Mismatch, match="the pass planted changed the results: 'y' differs by up to"):
        report(network(scale), FoldConstants(), scaled("u", 1.001), ConvertOpset(18), Verify())


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, LAST_BIT), (np.float16, 1 + 2**-10)])
def test_rounding_is_accepted(dtype, factor):
    text = report(network(dtype=dtype), scaled("w", factor), Verify())
    assert text.startswith("largest difference")
    assert "difference 0;" not in text


def test_tolerances_that_are_given_hold():
    assert "largest" in report(network(), scaled("u", 1.01), Verify(rtol=0.05))
    with pytest.raises(Mismatch):
        report(network(), scaled("w", LAST_BIT), Verify(rtol=0, atol=0))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Abs", "Sqrt", "one is nan"),
        ("Abs", "Transpose", r"has the shape \[3, 2\]"),
        ("Abs", "IsNaN", "is bool"),
        ("Abs", "Not", "no longer runs"),
    ],
)
def test_kinds_of_mismatch(old, new, problem):
    with pytest.raises(Mismatch, match=problem):
        report(parsed("g (float[2,3] x) => (y) { y = Abs(x) }"), swapped(old, new), Verify())


def test_a_renamed_output():
    with pytest.raises(Mismatch, match="renamed the output 'y'"):
        report(network(), Planted(lambda graph: setattr(graph.outputs[0], "name", "z")), Verify())


def test_real_inputs_are_used():
    model = parsed("g (float[N] x) => (y) { y = Abs(x) }")
    assert "on the given inputs" in report(model, swapped("Abs", "Relu"), Verify(), inputs={"x": np.float32([1, 2])})
    with pytest.raises(Mismatch):
        report(model, swapped("Abs", "Relu"), Verify())


def test_both_branches_of_a_switch_are_run():
    body = "y = If(c) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>"
    with pytest.raises(Mismatch):
        report(parsed(f"g (bool c, float[99] x) => (y) {{ {body} }}"), swapped("Abs", "Relu"), Verify())


NOISY = """g (float[4] x) => (float[4] y) {
    a = RandomNormalLike(x)  b = RandomNormalLike(x)  s = Add(a, b)  n = Neg(w)  y = Sum(x, s, n)
}"""


def test_a_random_model_is_said_to_be_and_still_checked():
    model = parsed(NOISY, w=random(4))
    assert "the model is random" in report(model, FoldConstants(), Verify())
    merge = Planted(lambda graph: graph.replace_uses(graph.nodes[1].output, graph.nodes[0].output))
    for wrong in (merge, scaled("w", 2)):
        with pytest.raises(Mismatch, match="planted"):
            report(model, wrong, Verify())


def test_random_nodes_within_functions():
    text = """g (float[99] x) => (y) { a = f.F(x)  b = f.F(x)  y = Sub(a, b) }
    <domain: "f", opset_import: ["": 18]> F (i) => (o) { r = RandomNormalLike(i)  o = Add(r, i) }"""
    assert "the model is random" in report(parsed(text, domains={"f": 1}), Decompose(), Verify())


def test_an_opset_without_a_kernel_is_no_fault():
    model = parsed("g (double[4] x) => (y) { n = Neg(w) y = Max(x, n) }", w=np.ones(4))
    assert "not checked: convert_opset" in report(model, FoldConstants(), ConvertOpset(7), Verify())


def chaotic():
    body = "h = MatMul(x, w) p = Mul(h, big) s = Sin(p) y = MatMul(s, u)"
    return parsed(f"g (float[8,32] x) => (y) {{ {body} }}", w=random(32, 32), big=np.float32(1e7), u=random(32, 8))


def test_a_chaotic_model_blames_no_pass():
    assert report(chaotic(), scaled("w", LAST_BIT), Verify()).count("sensitive to rounding") == 1


@pytest.mark.parametrize("weight", ["w", "u"])
def test_a_fault_before_or_behind_the_chaos_is_found(weight):
    with pytest.raises(Mismatch, match="number 2 of 2"):
        report(chaotic(), scaled("w", LAST_BIT), scaled(weight, 1.01), Verify())


def with_plugin(declared):
    body = "v = Neg(w) h = MatMul(x, v) p = acme.Plugin(h) y = MatMul(p, u)"
    text = f"g (float[2,4] x) => (float[2,4] y) {declared} {{ {body} }}"
    return parsed(text, domains={"acme": 1}, w=random(4, 4), u=random(4, 4, seed=1))


def test_what_lies_around_a_plugin_is_checked():
    model = with_plugin("<float[2,4] p>")
    text = report(model, FoldConstants(), Verify())
    assert "partly verified" in text
    assert "not checked: the plugin nodes (Plugin)" in text
    for weight in "wu":
        with pytest.raises(Mismatch):
            report(model, scaled(weight, 2), Verify())


def test_checking_nothing_is_loud():
    with pytest.warns(GraphkitWarning, match="could compare nothing"):
        text = report(with_plugin(""), FoldConstants(), Verify())
    assert text.startswith("NOT verified\nnot checked: fold_constants")
    assert "Plugin" in text


def test_checking_starts_at_the_first_version_that_runs():
    def replace(graph):
        graph.nodes[2].op, graph.nodes[2].domain = "Relu", ""

    text = report(with_plugin(""), Planted(replace), FoldConstants(), Verify())
    assert "partly verified: largest difference 0" in text
    assert "not checked: planted" in text


def test_a_plugin_that_a_pass_brings_in_is_no_fault():
    assert "cannot run the FastTRT" in report(network(), FoldConstants(), swapped("Relu", "FastTRT"), Verify())


def test_a_decomposition_is_checked_against_the_runtimes_kernel():
    model = parsed("g (float[9,9] x) => (y) { y = com.microsoft.QuickGelu(x) }", domains={"com.microsoft": 1})
    assert report(model, Decompose(), Verify()).startswith("largest difference")


def test_a_kernels_8_bit_shortcut_is_not_put_down_to_the_decomposition():
    body = "y = com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32, accuracy_level=4>(x, w, scales)"
    stored = {"w": np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8), "scales": random(32)}
    model = parsed(f"g (float[3,64] x) => (y) {{ {body} }}", 21, domains={"com.microsoft": 1}, **stored)
    assert report(model, Decompose(), Verify()).startswith("largest difference")


@pytest.mark.parametrize("options", [{}, {"inputs": {"x": random(3, 32)}}])
def test_passes_on_both_sides_of_an_extract(options):
    cut = Extract(inputs=("h",), outputs=("y",))
    assert report(network(), FoldConstants(), cut, ConvertOpset(18), Verify(), **options).startswith("largest")
    for passes in ([scaled("w", 2), cut], [cut, scaled("u", 2)]):
        with pytest.raises(Mismatch, match="planted"):
            report(network(), *passes, Verify(), **options)


def test_without_a_change():
    assert "nothing to compare" in report(network(), Verify())


def test_without_the_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(GraphkitError, match=r'pip install "\.\[runtime\]"'):
        report(network(), FoldConstants(), Verify())


def test_large_elements_do_not_excuse_a_fault_in_small_ones():
    sizes = np.float32([1e8] + [1] * 31)
    model = parsed("g (float[8,32] x) => (y) { y = Mul(x, w) }", w=random(32) * sizes)
    with pytest.raises(Mismatch, match="planted"):
        report(model, scaled("w", np.where(sizes > 1, 1, 1.5)), Verify())


def test_agreeing_on_nans_verifies_nothing():
    model = parsed("g (float[4] x) => (y) { y = Sum(x, w, nan) }", w=random(4), nan=np.float32("nan"))
    with pytest.warns(GraphkitWarning, match="could compare nothing"):
        assert report(model, scaled("w", 2), Verify()).startswith("NOT verified")


def test_what_lies_before_an_empty_output_is_compared():
    body = "v = Neg(w) scores = Mul(x, v) found = IsNaN(scores) y = NonZero(found)"
    model = parsed(f"g (float[4] x) => (y) {{ {body} }}", w=random(4))
    assert report(model, FoldConstants(), Verify()).startswith("partly verified")
    with pytest.raises(Mismatch, match="planted changed the results: 'scores'"):
        report(model, scaled("w", 2), Verify())


@pytest.mark.parametrize("batch", [1, 2])
def test_a_pass_that_fixes_a_dynamic_size_is_named(batch):
    model = parsed("g (float[N,4] x) => (y) { y = Reshape(x, target) }", target=np.int64([-1, 2, 2]))
    with pytest.raises(Mismatch, match="planted"):
        report(model, scaled("target", np.int64([-batch, 1, 1])), Verify())


@pytest.mark.parametrize("unit", range(8))
def test_one_wrong_weight_behind_a_relu_is_found(unit):
    factors = np.ones((32, 32))
    factors[3, unit] = 1.5
    with pytest.raises(Mismatch, match="planted"):
        report(network(), scaled("w", factors), Verify())
