"""Sizes that are scaled in float32, whose products are rounded before they are floored."""

import numpy as np
import pytest

import graphkit
from tests.helpers import at, parsed, random, run_onnx

PRODUCT = "n = Shape(x) f = Cast <to = 1> (n) p = Mul(f, scale)"
SPELLINGS = [
    "y = Resize(x, , scale)",
    f"{PRODUCT} r = Floor(p) k = Cast <to = 7> (r) y = ConstantOfShape(k)",
    f"{PRODUCT} k = Cast <to = 7> (p) y = ConstantOfShape(k)",
]


def formula_and_model(steps, scale):
    model = parsed(f"g (float[N] x) => (y) {{ {steps} }}", scale=np.float32([scale]))
    report = graphkit.analyze(model).to_dict()
    assert list(report["symbols"]) == ["N"]
    return report["tensors"]["y"]["shape"][0], model


@pytest.mark.parametrize("steps", SPELLINGS)
@pytest.mark.parametrize("scale", [0.7, 1.3])
def test_the_formula_gives_the_runtimes_size(steps, scale):
    formula, model = formula_and_model(steps, scale)
    for size in (3, 10, 41, 90, 100, 170, 190):  # 90 * 1.3 is 116
        assert at(formula, N=size) == len(run_onnx(model, {"x": random(size)})[0])


@pytest.mark.parametrize("scale", [1 / 3, 0.7, 0.7071, 1.1, 1.3, 2.6, 0.013, 3.1416])
def test_the_formula_rounds_as_float32_at_every_size(scale):
    formula, _ = formula_and_model(SPELLINGS[0], scale)
    sizes = np.arange(1, 2**16 + 1)
    limits = {"min": np.minimum, "max": lambda *options: np.max(np.broadcast_arrays(*options), axis=0)}
    np.testing.assert_array_equal(at(formula, N=sizes, **limits), np.floor(np.float32(sizes) * np.float32(scale)))


def test_a_simple_fraction_stays_one():
    assert formula_and_model(SPELLINGS[0], 0.7)[0] == "(7*N)//10"
