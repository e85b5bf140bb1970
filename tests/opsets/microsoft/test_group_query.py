import numpy as np
import onnx
import pytest

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import at, parsed, random, rewritten, run_onnx
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored, integers, ints, totals

H, KV, D = 6, 2, 32


def tables(rotated=D):
    angles = random(40, rotated // 2)
    return [Stored(np.cos(angles)), Stored(np.sin(angles))]


def group_query(lengths, new, past, *others, packed=False, outputs=3, **options):
    """`lengths` holds each sample's tokens after this step. Returns the case and its MACs."""
    batch, total = len(lengths), max(lengths)
    operands = [random(batch, new, heads * D, seed=seed) for seed, heads in enumerate((H, KV, KV))]
    if packed:
        operands = [np.concatenate(operands, -1), None, None]
    pasts = [None if past is None else random(batch, KV, past, D, seed=seed) for seed in (0, 1)]
    inputs = [*operands, *pasts, ints(*lengths) - 1, Stored(np.int32(total)), *others]
    sizes = {new: "seq", past or 0: "past"} if new > 1 else {past: "past"}
    case = Case("GroupQueryAttention", inputs, outputs, sizes=sizes, num_heads=H, kv_num_heads=KV, **options)
    return case, batch * H * new * total * 2 * D


STEPS = {
    "prefill without a cache": ([5, 5, 5], 5, None),
    "prefill with an empty cache": ([5], 5, 0),
    "padded prefill": ([5, 2, 4], 5, 0),
    "padded prefill into a buffer": ([5, 2, 4], 5, 11),
    "second chunk": ([12], 5, 7),
    "second chunk in a buffer": ([12], 5, 17),
    "decode": ([8, 8, 8], 1, 7),
    "padded decode": ([8, 3, 5], 1, 7),
    "padded decode in a buffer": ([8, 3, 5], 1, 17),
}


@pytest.mark.parametrize("window", [-1, 3])
@pytest.mark.parametrize("step", STEPS)
def test_every_kind_of_step(step, window):
    case, macs = group_query(*STEPS[step], *tables(), packed=window < 0, do_rotary=1, local_window_size=window)
    case.check(macs)


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
@pytest.mark.parametrize(
    "attrs",
    [{}, {"softcap": 1.5, "scale": 0.4}, {"smooth_softmax": 1}, {"causal": 0}],
    ids=lambda attrs: " ".join(attrs),
)
def test_attributes(attrs, dtype):
    case, macs = group_query([12], 5, 7, dtype=dtype, **attrs)
    case.check(macs)


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
def test_partial_interleaved_rotation(dtype):
    case, macs = group_query([12], 5, 7, *tables(16), dtype=dtype, do_rotary=1, rotary_interleaved=1)
    case.check(macs)


@pytest.mark.parametrize("step", ["prefill without a cache", "second chunk", "padded decode"])
def test_given_positions(step):
    lengths, new, past = STEPS[step]
    positions = np.random.default_rng(0).integers(0, 30, (len(lengths), new))
    case, macs = group_query(lengths, new, past, *tables(), positions, do_rotary=1)
    case.check(macs)


@pytest.mark.parametrize("qk_output", [1, 2])
def test_bias_sinks_and_scores(qk_output):
    others = None, None, None, random(1, H, 5, 12), Stored(random(H))
    case, macs = group_query([12], 5, 7, *others, outputs=4, softcap=2.0, qk_output=qk_output)
    case.check(macs, H)


def test_queries_and_keys_are_normalized_before_they_are_rotated():
    scales = random(D), random(D, seed=1)
    case, macs = group_query([12], 5, 7, *tables(), *[None] * 5, *map(Stored, scales), do_rotary=1)
    plain, _ = group_query([12], 5, 7, *tables(), do_rotary=1)
    for name, scale in zip(("x0", "x1"), scales, strict=True):
        heads = plain.feeds[name].reshape(1, 5, -1, D)
        plain.feeds[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 1e-6) * scale).reshape(1, 5, -1)
    case.check(macs, 2 * D, run_onnx(plain.model, plain.feeds))


def test_a_total_length_that_is_an_input_is_a_symbol():
    case, macs = group_query([12], 5, 17)
    case.model.graph.input.append(onnx.helper.make_tensor_value_info("x6", onnx.TensorProto.INT32, []))
    case.model.graph.ClearField("initializer")
    for model in (case.model, rewritten(case.model, Decompose())[0]):
        assert at(totals(model)["macs"], seq=5, past=17, x6=12) == macs


def test_a_quantized_cache_is_counted_and_stays():
    scale = Stored(np.float32([0.1]))
    pasts = [integers(np.int8, 1, KV, 7, D)] * 2
    inputs = [random(1, 5, (H + 2 * KV) * D), None, None, *pasts, ints(11), Stored(np.int32(12)), *[None] * 5]
    attrs = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    case = Case("GroupQueryAttention", [*inputs, scale, scale], 3, num_heads=H, kv_num_heads=KV, **attrs)
    case.check_counts(H * 5 * 12 * 2 * D)
    case.check_refusal("quantized cache")


def decoder():
    """One layer with the inputs that exporters of LLMs write."""
    text = """g (float[batch, seq, 320] qkv, int64[batch, total] mask,
                 float[batch, 2, past, head] past_key, float[batch, 2, past, head] past_value)
              => (float[batch, seq, 192] y, float[batch, 2, total, head] present_key,
                  float[batch, 2, total, head] present_value) {
        lengths = ReduceSum <keepdims = 0> (mask, one)
        last = Sub(lengths, one)
        last32 = Cast <to = 6> (last)
        shape = Shape(mask)
        total = Gather(shape, axis)
        total32 = Cast <to = 6> (total)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 6, kv_num_heads = 2, do_rotary = 1>
            (qkv, "", "", past_key, past_value, last32, total32, cos, sin)
    }"""
    cos, sin = (table.data for table in tables())
    return parsed(text, domains={"com.microsoft": 1}, one=np.int64([1]), axis=np.int64(1), cos=cos, sin=sin)


@pytest.mark.parametrize(("batch", "seq", "past"), [(2, 5, 0), (3, 1, 9), (1, 4, 7)])
def test_one_formula_and_one_decomposition_serve_prefill_and_decode(batch, seq, past):
    model, sizes = decoder(), {"batch": batch, "seq": seq, "past": past, "total": past + seq}
    feeds = {"qkv": random(batch, seq, 320), "mask": np.ones((batch, past + seq), np.int64)}
    feeds |= {name: random(batch, KV, past, D, seed=seed) for seed, name in enumerate(("past_key", "past_value"))}
    expected = run_onnx(model, feeds)
    decomposed, _ = rewritten(model, Decompose(), FoldConstants())
    onnx.checker.check_model(decomposed, full_check=True)
    for found, wanted in zip(run_onnx(decomposed, feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    for each in (model, decomposed):
        counts = totals(each)  # the head size is solved, or `at` would miss it
        assert at(counts["macs"], **sizes) == batch * H * seq * (past + seq) * 2 * D
        assert at(counts["state_bytes"], **sizes) == expected[1].nbytes + expected[2].nbytes
        assert counts["params"] == 0
        shapes = {name: data.shape for name, data in feeds.items()}
        assert graphkit.analyze(each, shapes=shapes).to_dict()["status"] == "exact"


def test_a_cache_with_another_head_size_is_an_error():
    with pytest.raises(graphkit.GraphkitError, match="head sizes"):
        graphkit.analyze(decoder(), dims={"head": 48})


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "attrs"),
    [
        ((3, 5, H * D), (3, 5), {}),
        ((3, 5, H * D), (1,), {"num_heads": H, "rotary_embedding_dim": 16}),
        ((3, H, 5, D), (1,), {}),
        ((3, H, 5, D), (3, 5), {"num_heads": H, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(shape, positions, attrs, interleaved, dtype):
    positions = np.random.default_rng(0).integers(1, 30, positions)
    inputs = [random(*shape), positions, *tables(attrs.get("rotary_embedding_dim", D))]
    case = Case("RotaryEmbedding", inputs, sizes={3: "batch", 5: "seq"}, dtype=dtype, interleaved=interleaved, **attrs)
    case.check()
    assert case.report()["totals"]["flops"] == 3 * 3 * 5 * H * attrs.get("rotary_embedding_dim", D)


def test_multimodal_rotary_embedding():
    inputs = [random(2, 5, H * D), np.ones((3, 2, 5), np.int64), *tables()]
    Case("MRotaryEmbedding", inputs, sizes={5: "seq"}, num_heads=H, mrope_section=[8, 4, 4]).check_counts()
