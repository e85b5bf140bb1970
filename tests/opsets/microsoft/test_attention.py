import numpy as np
import onnx
import pytest

import graphkit
from tests.helpers import random
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored, integers, ints

B, S, L, P, H, D, DV, WIDTH = 2, 5, 9, 8, 3, 4, 6, 10  # L is the length of another sequence
SIZES = {S: "seq", L: "other", P: "past", S + P: "seq + past"}


def bits(*shape):
    mask = (random(*shape) > 0).astype(np.int32)
    mask[..., 0] = 1
    return mask


def masks(total):
    return {
        "none": None,
        "lengths": ints(total, 3),
        "ends and starts": ints(total, total - 1, 0, 2),
        "keys": bits(B, total),
        "left padding": np.array([[1] * total, [0, 0] + [1] * (total - 2)], np.int32),
        "pairs": bits(B, S, total),
    }


def attention_oracle(q, k, v, is_visible=True):
    scores = np.where(is_visible, q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = (weights / weights.sum(-1, keepdims=True)) @ v
    return y.transpose(0, 2, 1, 3).reshape(B, q.shape[2], -1).astype(np.float32)


def projection(columns=3 * H * D):
    return [random(B, S, WIDTH), Stored(random(WIDTH, columns) / 3), Stored(random(columns))]


def projected_heads():
    x, weight, bias = projection()
    return (x @ weight.data + bias.data).reshape(B, S, 3, H, D).transpose(2, 0, 3, 1, 4)


def attention_counts(total, v_size=D):
    columns = H * (2 * D + v_size)
    return B * S * WIDTH * columns + B * H * S * total * (D + v_size), (WIDTH + 1) * columns


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", masks(S))
def test_attention_with_every_mask_and_a_past(mask, unidirectional):
    inputs = [*projection(), masks(S + P)[mask], random(2, B, H, P, D)]
    case = Case("Attention", inputs, 2, sizes=SIZES, num_heads=H, unidirectional=unidirectional)
    case.check(*attention_counts(S + P))


@pytest.mark.parametrize("penalty", [-10000.0, -3.4028234663852886e38, -2.0])
@pytest.mark.parametrize("mask", ["lengths", "ends and starts", "left padding"])
def test_attention_rows_that_are_masked_throughout(mask, penalty):
    inputs = [*projection(), masks(S)[mask]]
    sizes = {B: "batch", S: "seq"}
    case = Case("Attention", inputs, sizes=sizes, num_heads=H, unidirectional=1, mask_filter_value=penalty)
    case.tolerance = 5e-3  # -10000 leaves a float32 score three decimals
    case.check(*attention_counts(S))


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
def test_attention_with_unequal_heads_a_scale_and_a_bias(dtype):
    inputs = [*projection(H * (2 * D + DV)), bits(B, S), None, random(1, H, S, S)]
    attrs = {"qkv_hidden_sizes": [H * D, H * D, H * DV], "scale": 0.3, "mask_filter_value": -3.4e38}
    Case("Attention", inputs, sizes=SIZES, dtype=dtype, opset=11, num_heads=H, **attrs).check(*attention_counts(S, DV))


def test_attention_with_one_square_mask_for_every_length():
    mask = bits(B, 1, 16, 16)
    expected = attention_oracle(*projected_heads(), mask[..., :S, :S] > 0)
    Case("Attention", [*projection(), mask], sizes=SIZES, num_heads=H).check(*attention_counts(S), [expected])


def test_attention_counts_the_tokens_in_a_shared_buffer_and_not_its_room():
    buffer, (q, *new) = random(2, B, H, 20, D), projected_heads()
    present = buffer.copy()
    present[..., P : P + S, :] = new
    inputs = [*projection(), None, buffer, None, Stored(ints(P))]
    case = Case("Attention", inputs, 2, sizes=SIZES, num_heads=H, past_present_share_buffer=1)
    case.check(*attention_counts(S + P), [attention_oracle(q, *present[..., : P + S, :]), present])


def test_a_step_of_a_beam_search_with_its_projection():
    buffer = random(2, B, H, 20, D)
    inputs = [*projection(), None, buffer, None, Stored(ints(P))]
    case = Case("DecoderMaskedSelfAttention", inputs, 2, num_heads=H, past_present_share_buffer=1)
    case.check_counts(*attention_counts(S + P), [random(B, S, H * D), buffer])
    case.check_refusal("layout")


def test_attention_with_its_own_rotary_embedding_stays():
    Case("Attention", projection(), num_heads=H, do_rotary=1).check_refusal("rotary")


def test_attention_whose_weight_does_not_fit_is_an_error():
    with pytest.raises(graphkit.GraphkitError, match=r"'node'.*widths"):
        Case("Attention", projection(35), num_heads=H).report()


def test_quantized_attention():
    scale, zero = Stored(np.float32(0.01)), Stored(np.uint8(128))
    weight, bias = Stored(integers(np.uint8, WIDTH, 3 * H * D)), Stored(random(3 * H * D))
    inputs = [integers(np.uint8, B, S, WIDTH), weight, bias, scale, scale, None, zero, zero, random(2, B, H, P, D)]
    Case("QAttention", inputs, 2, sizes=SIZES, num_heads=H).check(*attention_counts(S + P))


@pytest.mark.parametrize("mask", ["none", "lengths", "keys", "pairs"])
def test_cross_attention(mask):
    operands = [random(B, S, H * D), random(B, L, H * D), random(B, L, H * DV)]
    inputs = [*operands, Stored(random(H * (2 * D + DV))), masks(L)[mask], random(B, 1, S, L)]
    Case("MultiHeadAttention", inputs, sizes=SIZES, num_heads=H).check(B * H * S * L * (D + DV), H * (2 * D + DV))


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
@pytest.mark.parametrize("past", [0, P])
def test_causal_multi_head_attention_with_a_past(past, dtype):
    operands = [random(B, S, H * D, seed=seed) for seed in range(3)]
    pasts = [random(B, H, past, D, seed=seed) for seed in range(2)]
    inputs = [*operands, Stored(random(3 * H * D)), bits(B, S + past), None, *pasts]
    case = Case("MultiHeadAttention", inputs, 3, sizes=SIZES | {0: "none"}, dtype=dtype, num_heads=H, unidirectional=1)
    case.check(B * H * S * (S + past) * 2 * D, 3 * H * D)


@pytest.mark.parametrize("queries", [1, S])
def test_the_last_causal_query_sees_every_key(queries):
    inputs = [random(B, queries, H * D), random(B, S + P, H * D), random(B, S + P, H * D, seed=1)]
    case = Case("MultiHeadAttention", inputs, sizes=SIZES, num_heads=H, unidirectional=1)
    case.check(B * H * queries * (S + P) * 2 * D)


def test_multi_head_attention_gives_its_scores():
    inputs = [random(B, S, H * D), random(B, L, H * D), random(B, L, H * D, seed=1), None, bits(B, L)]
    case = Case("MultiHeadAttention", inputs, 4, sizes=SIZES, num_heads=H)
    case.model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # the runtime infers none
    case.check(B * H * S * L * 2 * D)


def test_keys_that_come_split_into_heads_get_no_bias():
    inputs = [random(B, S, H * D), random(B, H, L, D), random(B, H, L, D, seed=1), Stored(random(3 * H * D))]
    Case("MultiHeadAttention", inputs, sizes=SIZES, num_heads=H).check(B * H * S * L * 2 * D, 3 * H * D)


def test_packed_queries_keys_and_values():
    packed, bias = random(B, S, H, 3, D), random(3 * H * D)
    expected = attention_oracle(*(packed.transpose(3, 0, 2, 1, 4) + bias.reshape(3, 1, H, 1, D)))
    case = Case("MultiHeadAttention", [packed, None, None, Stored(bias)], sizes=SIZES, num_heads=H)
    case.check(B * H * S * S * 2 * D, bias.size, [expected])


def test_packed_keys_and_values():
    q, packed = random(B, S, H * D), random(B, L, H, 2, D)
    expected = attention_oracle(q.reshape(B, S, H, D).transpose(0, 2, 1, 3), *packed.transpose(3, 0, 2, 1, 4))
    Case("MultiHeadAttention", [q, packed], sizes=SIZES, num_heads=H).check(B * H * S * L * 2 * D, 0, [expected])


def test_one_step_of_a_beam_search():
    operands = [random(B, 1, H * D, seed=seed) for seed in range(3)]
    inputs = [*operands, None, None, random(B, H, 20, D), random(B, H, 20, D), Stored(ints(P))]
    case = Case("DecoderMaskedMultiHeadAttention", inputs, 3, num_heads=H, past_present_share_buffer=1)
    case.check_counts(B * H * (P + 1) * 2 * D)
