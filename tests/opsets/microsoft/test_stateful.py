import numpy as np
import onnx
import pytest

from tests.helpers import random
from tests.opsets.microsoft.cases import Case, Stored

B, S, K, V = 3, 5, 8, 4


@pytest.mark.parametrize(
    ("shape", "attrs"), [((B, 6, S), {}), ((B, 6, S), {"dilation": 2}), ((B, S, 6), {"channels_last": 1})]
)
def test_causal_convolution(shape, attrs):
    inputs = [random(*shape), Stored(random(6, 1, 4)), Stored(random(6))]
    case = Case("CausalConvWithState", inputs, 2, sizes={B: "batch", S: "seq"}, activation="silu", **attrs)
    case.check_counts(B * 6 * S * 4, 6 * 4 + 6)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
def test_linear_attention_has_the_macs_of_the_standards(rule):
    gate = np.abs(random(B, S, 2)) / 9
    inputs = [random(B, S, 6 * K), random(B, S, 2 * K), random(B, S, 2 * V), random(B, 2, K, V)]
    inputs += [-gate if "gated" in rule else None, gate if "delta" in rule else None]
    attrs = {"q_num_heads": 6, "kv_num_heads": 2, "update_rule": rule}
    macs = B * S * (6 + 2 + 2 * ("delta" in rule)) * K * V
    Case("LinearAttention", inputs, 2, sizes={S: "seq"}, **attrs).check_counts(macs)
    if onnx.defs.has("LinearAttention"):
        opset = onnx.defs.get_schema("LinearAttention").since_version
        assert Case("LinearAttention", inputs, 2, domain="", opset=opset, **attrs).report()["totals"]["macs"] == macs
