"""Each case is a model and a wrong rewrite of it. `verify` must catch it, and must pass a right rewrite."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import ModelProto

import graphkit
from graphkit.errors import Unverified
from graphkit.passes import Outcome, Pass
from graphkit.passes.base import Intent, Port
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.verify import Mismatch, Verify
from tests.helpers import parsed, random, rewritten


@dataclass
class Become(Pass):
    model: ModelProto
    declared: Intent | None = None

    def run(self, graph, run):
        graph.become(graphkit.load(self.model))
        return Outcome("")

    def intent(self, before, after):
        return self.declared or Intent()


def model(inputs, body, outputs="y", **stored):
    return parsed(f"g ({inputs}) => ({outputs}) {{ {body} }}", **stored)


def report(old, new, intent=None, verify=None, **options):
    step = rewritten(old, Become(new, intent), verify or Verify(), **options)[1].steps[-1]
    return "\n".join([step.summary, *step.notes])


def number(name, value):
    return f"{name} = Constant<value_{'float' if isinstance(value, float) else 'int'}={value}>()"


def branch(condition, then, otherwise="Neg(x)", result="y"):
    bodies = f"then_branch = a () => (p{result}) {{ p{result} = {then} }}"
    return f"{result} = If({condition}) <{bodies}, else_branch = b () => (q{result}) {{ q{result} = {otherwise} }}>"


def size(axis, name="n"):
    return f"s{name} = Shape(x) {number(f'i{name}', axis)} {name} = Gather(s{name}, i{name})"


def reshaped(*target):
    return f"t = Constant<value_ints={list(target)}>() y = Reshape(x, t)"


IMAGE, VECTOR = "float[N,3,H,W] x", "float[8] x"
NESTED = "If(b) <then_branch = c () => (r) { r = Abs(x) }, else_branch = d () => (s) { s = Neg(x) }>"
LOOP = "y = Loop(n, , x) <body = l (int64 i, bool c, float[8] v) => (bool c, float[8] w) {{ {} }}>"
WRONG_ABS = ("Abs(x)", "Relu(x)")

# The inputs, the body, and the text that the bug replaces with other text.
BUGS = {
    "frozen batch": (IMAGE, reshaped(0, 0, 0, 0), "[0, 0, 0, 0]", "[2, 0, 0, 0]"),
    "frozen height": (IMAGE, reshaped(0, 0, 0, 0), "[0, 0, 0, 0]", "[0, 0, 64, -1]"),
    "frozen width": (IMAGE, reshaped(0, 0, 0, 0), "[0, 0, 0, 0]", "[0, 0, -1, 96]"),
    "frozen channels": ("float[N,chans,H,W] x", reshaped(0, 0, 0, 0), "[0, 0, 0, 0]", "[0, 3, 0, 0]"),
    "two lengths mixed up": (
        "float[B,S] x, float[B,T] z",
        "s = Shape(x) y = ConstantOfShape(s)",
        "Shape(x)",
        "Shape(z)",
    ),
    "a cap on a size": (
        "float[N] x",
        "z = Constant<value_ints=[0]>() e = Constant<value_ints=[9999999999]>() y = Slice(x, z, e)",
        "9999999999",
        "512",
    ),
    "the sign of a remainder": ("int64[N,8] x", f"{number('k', 3)} y = Mod<fmod=0>(x, k)", "fmod=0", "fmod=1"),
    "an input that divides": ("int64[4,64] x, int64[4,64] k", "y = Div(x, k)", "Div", "Mul"),
    "two axes mixed up": ("float[B,S,T] x", "y = Transpose<perm=[0,1,2]>(x)", "0,1,2", "0,2,1"),
    "two axes taken for one": ("float[B,S,T] x", f"{size(1)} y = Abs(n)", "int=1", "int=2"),
    "squeezes a batch of one": ("float[N,1,4] x", "a = Constant<value_ints=[1]>() y = Squeeze(x, a)", "x, a", "x"),
    "odd sizes": (IMAGE, "y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", "mode=1", "mode=0"),
    "sample rate": (
        f"{VECTOR}, int64 sr",
        f"{number('k', 16000)} c = Equal(sr, k) {branch('c', 'Abs(x)')}",
        *WRONG_ABS,
    ),
    "sample rate as a float": (
        f"{VECTOR}, int64[1] sr",
        f"{number('k', 16000.0)} f = Cast<to=1>(sr) c = Equal(f, k) {branch('c', 'Abs(x)')}",
        *WRONG_ABS,
    ),
    "sample rate in kHz": (
        f"{VECTOR}, int64 sr",
        f"{number('k', 1000)} {number('m', 44)} f = Div(sr, k) c = Equal(f, m) {branch('c', 'Abs(x)')}",
        *WRONG_ABS,
    ),
    "sample rate, with few samples": (
        "float[1,2] x, int64 sr",
        f"{number('k', 16000)} c = Equal(sr, k) {branch('c', 'Abs(x)')}",
        "Abs(x)",
        "Identity(x)",
    ),
    "a limit within a branch": (
        f"{VECTOR}, int64 sr",
        f"{number('k', 16000)} {number('m', 6.0)} c = Equal(sr, k) {branch('c', 'Min(x, m)')}",
        "Min(x, m)",
        "Identity(x)",
    ),
    "a size frozen within a branch": (
        "float[N] x, int64 sr",
        f"{number('k', 16000)} t = Constant<value_ints=[-1]>() c = Equal(sr, k) {branch('c', 'Reshape(x, t)')}",
        "[-1]",
        "[2]",
    ),
    "temperature": (f"{VECTOR}, float t", f"{number('k', 7.5)} c = Equal(t, k) {branch('c', 'Abs(x)')}", *WRONG_ABS),
    "long input": ("float[N] x", f"{size(0)} {number('k', 700)} c = Greater(n, k) {branch('c', 'Abs(x)')}", *WRONG_ABS),
    "one length": ("float[N] x", f"{size(0)} {number('k', 77)} c = Equal(n, k) {branch('c', 'Abs(x)')}", *WRONG_ABS),
    "tall image": (IMAGE, f"{size(2)} {size(3, 'm')} c = Greater(n, m) {branch('c', 'Abs(x)')}", *WRONG_ABS),
    "capped length": ("float[N] x", f"{size(0)} {number('k', 512)} y = Min(n, k)", "Min(n, k)", "Identity(n)"),
    "loud input": (
        "float[99] x",
        f"m = ReduceMean<keepdims=0>(x) {number('k', 40.0)} c = Greater(m, k) {branch('c', 'Abs(x)')}",
        "Abs(x)",
        "Sqrt(x)",
    ),
    "nested switches": (f"{VECTOR}, bool a, bool b", branch("a", "Neg(x)", NESTED), *WRONG_ABS),
    "other nested switches": (f"{VECTOR}, bool a, bool b", branch("a", "Neg(x)", NESTED), "s = Neg", "s = Abs"),
    "rate and switch": (
        f"{VECTOR}, int64 sr, bool b",
        f"{number('k', 8000)} c = Equal(sr, k) {branch('c', NESTED)}",
        "s = Neg",
        "s = Abs",
    ),
    "a late trip": (
        f"{VECTOR}, int64 n",
        LOOP.format(f"{number('k', 2)} e = Equal(i, k) {branch('e', 'Abs(x)', 'Neg(v)', 'w')}"),
        *WRONG_ABS,
    ),
    "upper limit": (VECTOR, f"{number('a', 0.0)} {number('b', 6.0)} y = Clip(x, a, b)", "a, b)", "a)"),
    "lower limit": (VECTOR, f"{number('a', -9e4)} y = Max(x, a)", "Max(x, a)", "Identity(x)"),
    "a new limit": (VECTOR, f"{number('a', 0.0)} {number('b', 6.0)} y = Clip(x, a)", "a)", "a, b)"),
    "limit on integers": ("int64[9] x", f"{number('a', 500)} y = Min(x, a)", "Min(x, a)", "Identity(x)"),
    "padding id": (
        "int64[2,9] x",
        f"{number('k', 50256)} {number('z', 0)} c = Equal(x, k) y = Where(c, z, x)",
        "z, x",
        "x, x",
    ),
    "zero output": (
        VECTOR,
        f"{number('k', 50.0)} d = Sub(x, k) r = Relu(d) {number('f', 1.0)} y = Mul(r, f)",
        "=1.0",
        "=100.0",
    ),
    "epsilon": (
        VECTOR,
        "s = Constant<value_floats=[1.,1.,1.,1.,1.,1.,1.,1.]>() y = LayerNormalization<epsilon=1e-5>(x, s)",
        "1e-5",
        "1e-6",
    ),
    "unstable softmax": (VECTOR, "e = Exp(x) s = ReduceSum(e) y = Softmax(x)", "Softmax(x)", "Div(e, s)"),
    "lost mask": ("float[1,8] x, float[1,8] mask", "y = Mul(x, mask)", "Mul(x, mask)", "Identity(x)"),
    "a detour through float16": (VECTOR, "h = Cast<to=1>(x) y = Cast<to=1>(h)", "h = Cast<to=1>", "h = Cast<to=10>"),
    "bfloat16": ("bfloat16[8] x", "y = Add(x, x)", "Add", "Mul"),
    "float16 overflow": ("float16[64] x", "s = Mul(x, x) y = Abs(x)", "Abs(x)", "Sqrt(s)"),
}


@pytest.mark.parametrize("case", BUGS)
def test_a_bug_is_caught_and_a_right_rewrite_is_fully_verified(case):
    inputs, body, right, wrong = BUGS[case]
    old = model(inputs, body)
    with pytest.raises(Mismatch, match="the pass become changed the results"):
        report(old, model(inputs, body.replace(right, wrong)))
    same = model(inputs, re.sub(r"\by = ", "u = ", body) + " y = Identity(u)")
    assert report(old, same, verify=Verify(require="full")).startswith("largest difference 0")


def test_a_pass_that_puts_nodes_before_the_old_input():
    new = model("float[1,4] raw", f"{number('k', -1000.0)} x = Mul(raw, k) y = Relu(x)")
    with pytest.raises(Mismatch, match="replaced the input 'x' with 'raw'") as caught:
        report(model("float[1,4] x", "y = Relu(x)"), new)
    assert "rtol" not in str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "body", "words"),
    [
        ("float[4] image", "y = Relu(image)", "^largest difference 0(?s:.*)replaced the input 'x' with 'image'"),
        ("double[4] x", "f = Cast<to=1>(x) y = Relu(f)", "^largest difference 0(?s:.*)from float32 to float64"),
        ("float[4] x, float[4] z", "y = Max(x, z)", "^NOT verified(?s:.*)how to feed its input 'z'"),
    ],
)
@pytest.mark.filterwarnings("ignore:verify could compare nothing")
def test_inputs_that_change_undeclared(inputs, body, words):
    assert re.search(words, report(model("float[4] x", "y = Relu(x)"), model(inputs, body)))


def test_an_added_output_is_compared_if_the_original_has_it():
    old = model(VECTOR, "h = Neg(x) y = Abs(h)")
    with pytest.raises(Mismatch, match="'h' differs"):
        report(old, model(VECTOR, "h = Identity(x) y = Abs(h)", "y, h"))
    assert "not checked: the output 'z'" in report(old, model(VECTOR, "z = Neg(x) y = Abs(z)", "y, z"))


@pytest.mark.parametrize("default", [random(8), np.zeros(8, np.float32), np.arange(8)], ids=["float", "zero", "int"])
def test_an_initializer_that_is_an_input_is_no_constant(default):
    inputs = f"{VECTOR}, {'int64' if default.dtype == int else 'float'}[8] w"
    old = model(inputs, "v = Cast<to=1>(w) y = Add(x, v)", w=default)
    folded = {"v": default.astype(np.float32)}
    with pytest.raises(Mismatch, match="with the initializer 'w' overridden"):
        report(old, model(inputs, "y = Add(x, v)", w=default, **folded))
    assert "not checked: other values of the input 'w'" in report(old, model(VECTOR, "y = Add(x, v)", **folded))
    assert rewritten(old, FoldConstants(freeze_initializers=True), Verify(require="full"))


def test_each_output_has_the_tolerance_of_its_own_types():
    def two(factor, half_factor):
        half = f"{number('g', half_factor)} m = Mul(x, g) h = Cast<to=10>(m) z = Cast<to=1>(h)"
        return model("float[99] x", f"{number('f', factor)} y = Mul(x, f) {half}", "y, z")

    assert report(two(1.0, 1.0), two(1.0, 1.001)).startswith("largest")
    with pytest.raises(Mismatch, match="'y' differs"):
        report(two(1.0, 1.0), two(1.001, 1.0))


NEVER = f"s = Sin(x) m = ReduceMax<keepdims=0>(s) {number('k', 2.0)} c = Greater(m, k)"
UNCHECKED = {
    "the then_branch of If node 'y', which never ran": (VECTOR, f"{NEVER} {branch('c', 'Abs(x)')}", *WRONG_ABS),
    "'y', which came out constant": (VECTOR, f"{NEVER} y = Cast<to=1>(c)", "=2.0", "=3.0"),
    "'y', which came out empty": (VECTOR, f"{NEVER} y = NonZero(c)", "=2.0", "=3.0"),
    "'y', which came out not finite": (
        VECTOR,
        "a = Abs(x) z = Sub(x, x) y = Div(a, z)",
        "Div(a",
        "Reciprocal(z) u = Div(a",
    ),
    "the limit 2 of Min node 'y', which no input reached": (VECTOR, f"{NEVER} y = Min(s, k)", "Min(s, k)", "Sin(x)"),
    "the guard of IsNaN node 'c', which no input reached": (
        VECTOR,
        f"{number('z', 0.0)} c = IsNaN(x) y = Where(c, z, x)",
        "Where(c, z, x)",
        "Identity(x)",
    ),
    "the size 'N' at any value but 2": (
        "float[N] x",
        "i = Constant<value_ints=[0, 1]>() r = Gather(x, i) c = Compress(r, b) y = Add(c, x)",
        "Add(c, x)",
        "Add(x, c)",
    ),
}


@pytest.mark.parametrize("words", UNCHECKED)
def test_what_no_input_reaches_is_reported(words):
    inputs, body, right, wrong = UNCHECKED[words]
    old, new = (model(inputs, each, b=[True, True]) for each in (body, body.replace(right, wrong)))
    text = report(old, new)
    assert text.startswith("partly verified") and f"not checked: {words}" in text
    with pytest.raises(Unverified, match=words):
        report(old, new, verify=Verify(require="full"))


def test_a_branch_that_cannot_run_and_an_output_that_cannot_vary_are_no_gap():
    old = model(VECTOR, f"{branch('yes', 'Abs(x)')} z = Shape(x)", "y, z", yes=True)
    assert report(old, old, verify=Verify(require="full"))


def test_real_inputs_are_steered_into_the_other_branch():
    inputs, body, right, wrong = BUGS["sample rate"]
    with pytest.raises(Mismatch, match="on the given inputs, with sr=16000"):
        report(
            model(inputs, body), model(inputs, body.replace(right, wrong)), inputs={"x": random(8), "sr": np.array(8)}
        )


def test_a_limit_deep_in_a_large_model():
    body = f"h = MatMul(x, w) {number('a', 0.0)} {number('b', 6.0)} c = Clip(h, a, b) y = MatMul(c, w)"
    old, new = (model("float[1,600] x", each, w=random(600, 600) / 50) for each in (body, body.replace("a, b)", "a)")))
    with pytest.raises(Mismatch, match=r"scaled by 100\. The first tensor to differ is 'c', from Clip"):
        report(old, new)


def test_an_overflow_in_the_original_alone_blames_no_pass():
    assert report(
        model("float16[64] x", "s = Mul(x, x) y = Sqrt(s)"),
        model("float16[64] x", "y = Abs(x)"),
        verify=Verify(atol=1e-3),
    )


# What a pass declares

NCHW = model("float[N,3,H,W] x", "y = Conv(x, w)", w=random(5, 3, 1, 1))
CHANNELS_LAST = Intent(
    inputs={"x": Port("image", lambda x: x.transpose(0, 2, 3, 1))},
    outputs={"y": Port("heat", lambda y: y.transpose(0, 3, 1, 2))},
)


@pytest.mark.filterwarnings("ignore:ONNX Runtime cannot run")  # This pass leaves the real inputs under the old name.
@pytest.mark.parametrize("options", [{}, {"inputs": {"x": random(1, 3, 4, 4)}}])
def test_a_renamed_retyped_and_transposed_interface(options):
    def nhwc(order):
        body = f"f = Cast<to=1>(image) x = Transpose<perm={order}>(f) y = Conv(x, w) t = Transpose<perm=[0,2,3,1]>(y)"
        return model("float16[N,H,W,3] image", f"{body} heat = Cast<to=16>(t)", "heat", w=random(5, 3, 1, 1))

    assert report(NCHW, nhwc([0, 3, 1, 2]), CHANNELS_LAST, Verify(require="full"), **options)
    with pytest.raises(Mismatch):
        report(NCHW, nhwc([0, 3, 2, 1]), CHANNELS_LAST, **options)


@pytest.mark.parametrize("options", [{}, {"inputs": {"x": random(1, 4), "k": random(4)}}])
def test_an_opened_batch(options):
    body, opened = "s = Softmax<axis=1>(x) m = Mul(s, k) y = Transpose(m)", Intent(batch_axes={"x": 0})
    old, inputs = model("float[1,4] x, float[4] k", body), "float[B,4] x, float[4] k"
    assert "a batch of 3 was compared" in report(old, model(inputs, body), opened, Verify(require="full"), **options)
    mixing = body.replace("s = Softmax<axis=1>(x)", "e = Softmax<axis=1>(x) t = ReduceSum(e) s = Div(e, t)")
    with pytest.raises(Mismatch, match="stacked to a batch of 3"):
        report(old, model(inputs, mixing), opened, **options)


@pytest.mark.parametrize(("gain", "agrees"), [(1.0, True), (300.0, False)])
def test_a_change_of_precision_is_judged_in_true_16_bits(gain, agrees):
    def norm(dtype):
        start = f"{number('k', gain)} g = Mul(x, k) h = Cast<to={dtype}>(g)"
        return model(
            "float[2,64] x", f"{start} s = Mul(h, h) m = ReduceMean(s) r = Sqrt(m) d = Div(h, r) y = Cast<to=1>(d)"
        )

    if agrees:
        assert report(norm(1), norm(10), Intent(tolerance=0.01), Verify(require="full"))
    else:
        with pytest.raises(Mismatch, match=r"'y' has a relative error of 1, over 0\.01"):
            report(norm(1), norm(10), Intent(tolerance=0.01))


def test_a_removed_threshold_that_no_input_reaches_is_named():
    start = f"{number('k', 6.0)} s = Sigmoid(x)"
    old, new = (model(VECTOR, f"{start} {end}") for end in ("c = Greater(s, k) y = Where(c, k, s)", "y = Identity(s)"))
    assert re.search("partly verified.*the limit 6 of Greater", report(old, new), re.DOTALL)
