import numpy as np
import pytest

from tests.helpers import random
from tests.passes.fusion.fusing import fused, model_of

X = "float[B,L,8] x"
WEIGHTS = {"g": random(8), "b": random(8, seed=1)}
CENTERED = "m = ReduceMean(x, #[-1]); d = Sub(x, m); v = ReduceMean(Pow(d, #2), #[-1]);"
SQUARES = "v = ReduceMean(Mul(x, x), #[-1]);"


@pytest.mark.parametrize(
    "body",
    [
        CENTERED + "y = Add(Mul(Div(d, Sqrt(Add(v, #0.1))), g), b)",
        CENTERED + "y = Add(b, Mul(Mul(g, d), Pow(Add(#0.1, v), #-0.5)))",
        CENTERED + "y = Div(Sub(x, ReduceMean(x, #[2])), Sqrt(Add(v, #0.1)))",
        CENTERED + "y = Add(Div(d, Sqrt(Add(v, #0.1))), b)",
        CENTERED + "r = Mul(Reciprocal(Sqrt(Add(v, #0.1))), g); y = Add(Mul(x, r), Sub(b, Mul(m, r)))",
        SQUARES + "m = ReduceMean(x, #[-1]); y = Mul(Div(Sub(x, m), Sqrt(Add(Sub(v, Mul(m, m)), #0.1))), g)",
        "d = Sub(x, Div(ReduceSum(x, #[2]), #8)); y = Div(d, Sqrt(Add(Mul(ReduceSum(Mul(d, d), #[2]), #0.125), #0.1)))",
        "d = Sub(x, ReduceMean(x, #[1,2])); y = Mul(Div(d, Sqrt(Add(ReduceMean(Mul(d, d), #[1,2]), #0.1))), g)",
    ],
)
def test_layer_norms(body):
    result = fused(model_of(X, body, **WEIGHTS))
    assert result.ops == {"LayerNormalization": 1}
    assert result.attrs("LayerNormalization")["epsilon"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("body", "rest"),
    [
        (SQUARES + "y = Mul(g, Mul(x, Div(#1, Sqrt(Add(v, #0.1)))))", {}),
        (SQUARES + "y = Div(x, Sqrt(v))", {}),
        (SQUARES + "y = Mul(Div(x, Sqrt(Add(v, #0.1))), Add(g, #1))", {"Add": 1}),
        (SQUARES + "y = Add(Mul(Div(x, Sqrt(Add(v, #0.1))), g), b)", {"Add": 1}),
        (SQUARES + "y = Mul(Div(x, Sqrt(Add(v, #0.1))), x)", {"Mul": 1}),
        ("y = Div(x, Sqrt(Add(Unsqueeze(ReduceMean<keepdims=0>(Pow(x, #2), #[2]), #[2]), #0.1)))", {}),
    ],
)
def test_rms_norms(body, rest):
    assert fused(model_of(X, body, **WEIGHTS)).ops == {"RMSNormalization": 1, **rest}


def test_statistics_in_float32_become_the_stash_type():
    body = "w = Cast<to=1>(x); n = Div(w, Sqrt(Add(ReduceMean(Mul(w, w), #[-1]), #1e-6))); y = Mul(g, Cast<to=10>(n))"
    model = model_of("float16[B,L,8] x", body, g=random(8).astype(np.float16))
    large = {"x": (1000 * random(2, 3, 8)).astype(np.float16)}  # Its squares overflow in float16.
    assert fused(model, tolerance=3e-3, feeds=large).ops == {"RMSNormalization": 1}


def test_a_norm_that_is_also_read_before_its_scale_is_computed_once():
    body = CENTERED + "n = Div(d, Sqrt(Add(v, #0.1))); y = Mul(n, g)"
    assert fused(model_of(X, body, "y, n", **WEIGHTS)).ops == {"LayerNormalization": 1, "Mul": 1}


ERF = "e = Add(Erf(Div(x, #1.41421356)), #1);"
TANH = "e = Add(#1, Tanh(Mul(#0.7978845608, Add(x, Mul(#0.044715, Pow(x, #3))))));"


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (ERF + "y = Mul(Mul(x, e), #0.5)", None),
        (ERF + "y = Mul(x, Div(e, #2))", None),
        ("h = Mul(x, #0.5); y = Add(h, Mul(h, Erf(Mul(x, #0.70710678))))", None),
        (TANH + "y = Mul(Mul(#0.5, x), e)", b"tanh"),
        (
            "t = Tanh(Mul(Mul(x, #0.7978845608), Add(#1, Mul(Mul(x, #0.044715), x))));"
            "y = Mul(Mul(x, #0.5), Add(t, #1))",
            b"tanh",
        ),
    ],
)
def test_gelu(body, form):
    result = fused(model_of(X, body))
    assert result.ops == {"Gelu": 1} and result.attrs("Gelu").get("approximate") == form


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (CENTERED + "y = Div(d, Add(Sqrt(v), #0.1))", "sqrt(variance + epsilon)"),
        (CENTERED + "y = Div(d, Sqrt(Add(Mul(v, #1.142857), #0.1)))", "sqrt(variance + epsilon)"),
        (CENTERED + "y = Div(x, Sqrt(Add(v, #0.1)))", "sqrt(variance + epsilon)"),
        ("d = Sub(x, ReduceMean(x, #[1])); y = Div(d, Sqrt(Add(ReduceMean(Mul(d, d), #[1]), #0.1)))", "axes [1]"),
        ("y = Div(x, Sqrt(Add(ReduceMean<keepdims=0>(Mul(x, x), #[2]), #0.1)))", "sqrt(mean square + epsilon)"),
        (ERF.replace("1.41421356", "1.4") + "y = Mul(Mul(x, e), #0.5)", "argument of its Erf"),
        (TANH.replace("0.044715", "0.05") + "y = Mul(Mul(x, e), #0.5)", "argument of its Tanh"),
        (ERF + "y = Mul(Mul(x, #0.6), e)", "0.5"),
        (ERF + "y = Mul(Mul(Neg(Abs(x)), e), #0.5)", "nothing fused"),
    ],
)
def test_lookalikes_stay(body, reason):
    result = fused(model_of("float[8,8,8] x", body))
    assert result.log.startswith("nothing fused") and reason in result.log


def test_gelu_whose_half_was_folded_into_the_next_layer():
    assert fused(model_of(X, ERF + "y = Mul(x, e)")).ops == {"Gelu": 1, "Mul": 1}


def test_float64_stays():
    model = model_of("double[2,8] x", SQUARES + "y = Div(x, Sqrt(Add(v, #0.1)))", dtype=np.float64)
    assert "computes in float64" in fused(model, tolerance=0).log
