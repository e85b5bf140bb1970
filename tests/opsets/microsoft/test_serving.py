"""The operators of recent LLM exports. Shapes come from ONNX Runtime's CPU kernels, where it has one."""

import ml_dtypes
import numpy as np
import pytest

import graphkit
from tests.helpers import at, random
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored, integers, ints, totals

B, S, H, KV, D, DV = 2, 5, 4, 2, 16, 8
SIZES = {S: "seq"}


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
def test_gates(dtype):
    x = random(B, S, H)
    Case("GatedAdd", [x, x[::-1], random(B, S, 1)], sizes=SIZES, dtype=dtype).check()
    Case("ScaledSiLU", [x], sizes=SIZES, dtype=dtype, alpha=0.25).check()
    Case("ScaledSiLU", [x, np.float32(3)], dtype=dtype).check()
    inputs = [x.astype(dtype), Stored(random(H)), Stored(-np.abs(random(H))), x[::-1].astype(dtype)]
    case = Case("LinearAttentionGate", inputs, 2, sizes=SIZES)
    case.tolerance = 1e-2 if dtype == np.float16 else 1e-4
    case.check(0, 2 * H)


def test_a_gate_with_a_projection():
    x, gate, weight = random(S, H), random(S, D), random(D, 1)
    Case("GatedAdd", [x, x, gate, Stored(weight)]).check(S * D, D, [x + x / (1 + np.exp(-gate @ weight))])


@pytest.mark.parametrize("form", ["batched", "ragged", "uniform", "packed"])
def test_gated_delta_net(form):
    tokens = (B, S) if form == "batched" else (B * S,)
    qkv = [random(*tokens, KV, D), random(*tokens, KV, D), random(*tokens, H, DV)]
    if form == "packed":
        qkv = [random(*tokens, 2 * KV * D + H * DV), None, None]
    gates = [-np.abs(random(*tokens, H)), np.abs(random(*tokens, H))]
    inputs = [*qkv, ints(0, 3, B * S) if form == "ragged" else None, *gates, random(B, H, DV, D)]
    macs = 3 * B * S * H * D * DV  # each head's state is read with the key, written, and read with the query
    Case("GatedDeltaNet", inputs, 2, qk_l2_norm=1).check_counts(macs)
    if form == "ragged":
        inputs += [Stored(random(H)), Stored(random(H)), ints(1, 2)]
        case = Case("GatedDeltaNet", inputs, 3, state_update_capacity=3, gate_activation="softplus")
        case.check_counts(macs, 2 * H)


def test_causal_convolution_over_packed_requests():
    inputs = [random(S, D), Stored(random(D, 1, 4)), ints(0, 2, S), Stored(random(D)), random(B, D, 3), ints(1, 2)]
    case = Case("VarlenCausalConvWithState", inputs, 3, sizes=SIZES, activation="silu", state_update_capacity=2)
    case.check_counts(S * D * 4, D * 5)


def test_sparse_attention_counts_like_a_mask():
    cache = random(B, KV, 32, D)
    inputs = [random(B, S, (H + 2 * KV) * D), None, None, cache, cache, ints([0, 1, 3]), ints([0, 0, 1])]
    case = Case("SparseAttention", [*inputs, Stored(np.int32(9)), ints(9, 9)], 3, num_heads=H, kv_num_heads=KV)
    case.check_counts(2 * B * H * S * 9 * D, expected=[random(B, S, H * D), cache, cache])


def paged(offsets, pasts, **options):
    pool = random(64, 256, KV, D)
    inputs = [random(S, (H + 2 * KV) * D), None, None, pool, pool, offsets, pasts, ints([0, 1, 2], [3, 4, 5])]
    return Case("PagedAttention", inputs, 3, num_heads=H, kv_num_heads=KV, **options), pool


def test_paged_attention_counts_each_request_by_itself():
    case, pool = paged(Stored(ints(0, 4, S)), Stored(ints(0, 100)))
    case.check_counts(2 * H * D * (4 * 4 + 1 * 101), expected=[random(S, H * D), pool, pool])
    touched = (4 + 101 + S) * 2 * KV * D  # the tokens that are read and written, not the pool
    assert totals(case.model)["traffic_bytes"] == 4 * (S * (2 * H + 2 * KV) * D + touched + 3 + 2 + 6)


def test_paged_attention_with_lengths_that_come_at_run_time():
    model = paged(ints(0, 4, S), ints(0, 100))[0].model
    assert totals(model, values={"x5": [0, 4, S], "x6": [0, 100]})["macs"] == 2 * H * D * (4 * 4 + 1 * 101)
    for value in model.graph.input[3:5]:
        value.type.tensor_type.shape.dim[0].dim_param = value.name + "_length"
    report = graphkit.analyze(model).to_dict()
    (name,) = (name for name in report["symbols"] if "pairs" in name)
    assert report["status"] == "symbolic" and report["symbols"][name]["max"] == S * 3 * 256
    assert at(report["totals"]["macs"], **{name: 117}) == 2 * H * D * 117


def test_weights_of_narrow_floats_count_at_their_logical_size():
    a, y = random(S, 32).astype(np.float16), [random(S, 6).astype(np.float16)]
    bias = Stored(random(6).astype(np.float16))
    fp8 = [a, Stored(random(6, 32).astype(ml_dtypes.float8_e4m3fn)), Stored(random(6, 1)), None, bias]
    Case("MatMulBlockQuantizedFp8Weight", fp8).check_counts(S * 32 * 6, 33 * 6, y)
    fp4 = [a, Stored(integers(np.uint8, 6, 16)), Stored(integers(np.uint8, 6, 2)), Stored(random(1)), None, bias]
    Case("MatMulBlockQuantizedFp4Weight", fp4).check_counts(S * 32 * 6, 33 * 6, y)


def test_a_packed_embedding():
    inputs = [Stored(np.zeros((7, 36), np.uint8)), np.int64([[1, 2, 3]])]
    Case("GatherPacked", inputs, K=64, packed_type=2, output_dtype=1).check_counts(0, 7 * 64)


@pytest.mark.parametrize("shape", [(B, S, H, D), (B, S, H * D)])
def test_hyper_connections(shape):
    x, attrs = random(*shape), {"num_branches": H if len(shape) == 3 else 0, "sizes": SIZES}
    Case("BranchwiseRMSNorm", [x, Stored(random(H, D))], **attrs).check_counts(0, H * D)
    Case("HyperConnectionPreMix", [x, random(B, S, H)], **attrs).check_counts()
    mixed = [x, random(B, S, D), random(B, S, H), random(B, S, H, H)]
    Case("HyperConnectionPostMix", mixed, **attrs).check_counts(B * S * H * H * D)


def test_engram():
    x, gain = random(B, S, H, D), Stored(random(H, D))
    Case("EngramGate", [x, x, random(B, S, D), gain, gain, gain], 2, sizes=SIZES).check_counts(0, 3 * H * D)
    tables, attrs = [Stored(ints(3, 5, 7)), Stored(ints(11, 13, 17, 19))], {"max_ngram_size": 3, "n_head_per_ngram": 2}
    Case("NGramHashMapping", [np.ones((B, S), np.int32), *tables], 2, pad_id=0, **attrs).check_counts()
    inputs = [np.ones(S, np.int32), *tables, ints(0, 2, S), *[None] * 3, np.ones(S, np.int32), None, ints(1, 1)]
    Case("VarlenNGramHashMapping", inputs, 4, pad_id=0, state_update_capacity=3, **attrs).check_counts()


def test_routers():
    Case("MoEGroupRouter", [random(B, S, 8), Stored(random(8))], top_k=2, n_group=2, sizes=SIZES).check_counts(0, 8)
    inputs = [random(S, 256), Stored(random(8)), Stored(random(8, 256))]
    Case("MoEGroupRouter", inputs, ["", "scores", "weights"], top_k=2).check_counts(S * 8 * 256, 8 * 257)
