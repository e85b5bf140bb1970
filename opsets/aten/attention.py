"""Attention on every backend, and the fused layers that hold it. Masks do not reduce a count."""

from math import prod

from graphkit.ir import Node, Value
from graphkit.ops import Cost, Factors
from graphkit.ops.aten import Aten, needed, tensor
from graphkit.ops.standard.attention import attention_macs, score_flops
from graphkit.symbolic import Dim

from . import aten
from .normalization import SOFTMAX_GRADIENT


@aten("scaled_dot_product_attention flex_attention _scaled_dot_product_attention_math")
@aten("_scaled_dot_product_attention_math_for_mps _scaled_dot_product_cudnn_attention")
@aten("_scaled_dot_product_efficient_attention _scaled_dot_product_fused_attention_overrideable")
@aten("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu")
class Attention(Aten):
    def cost(self, node: Node) -> Cost:
        """Each query meets every key, and each score then weighs one value."""
        q, k = (value.shape for value in node.inputs[:2])
        *batch, heads, q_len, v_size = (1, *node.output.shape)  # the output has the sizes after broadcasting
        has_mask = bool(tensor(node, "attn_mask") or tensor(node, "attn_bias") or node.attrs.get("is_causal"))
        scores = prod(batch) * heads * q_len * k[-2]
        other = [score_flops(scores, has_mask=has_mask)]
        if node.attrs.get("dropout_p"):
            other.append({"scores": scores, "FLOPs of dropout": 2})
        return Cost(attention_macs(prod(batch), heads, q_len, k[-2], q[-1], v_size), other)


@aten("_scaled_dot_product_flash_attention_backward _scaled_dot_product_flash_attention_for_cpu_backward")
@aten("_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention_backward")
@aten("_scaled_dot_product_fused_attention_overrideable_backward")
class AttentionGradient(Aten):
    needs_mask = True

    def cost(self, node: Node) -> Cost:
        """One product for each gradient that is needed: of the values, the scores, the queries and the keys."""
        *batch, heads, q_len, v_size = (1, *node.inputs[0].shape)
        kv_len, qk_size = tensor(node, "key").shape[-2:]
        of_query, of_key, of_value, *of_bias = needed(node, 4 if "efficient" in node.op else 3)
        of_scores = max(of_query, of_key, *of_bias)
        scores = {"batch": prod(batch), "q_heads": heads, "q_len": q_len, "kv_len": kv_len}
        sizes = (("v_size", v_size, of_value + of_scores), ("qk_size", qk_size, of_query + of_key))
        macs = [{**scores, name: size, "gradients": count} for name, size, count in sizes if count]
        per_score = of_scores * (SOFTMAX_GRADIENT + 1 + bool(node.attrs.get("dropout_p")))
        return Cost(macs, {"scores": prod(scores.values()), "FLOPs per score": per_score})


def _attention_layer(node: Node, q: Value, k: Value, heads: int) -> tuple[list[Factors], list[Factors]]:
    """The MACs and other FLOPs of attention with its four projections."""
    *batch, q_len, width = q.shape
    kv_len, size = k.shape[-2], width // heads
    projected: Dim = 2 * q.size + 2 * k.size
    macs = [{"projected": projected, "K": width}, attention_macs(prod(batch), heads, q_len, kv_len, size, size)]
    scores = score_flops(prod(batch) * heads * q_len * kv_len, has_mask=bool(tensor(node, "mask")))
    return macs, [{"projected": projected}, scores]


@aten("_native_multi_head_attention")
class MultiHeadAttention(Aten):
    def cost(self, node: Node) -> Cost:
        """Attention, and the projections of the queries, keys, values and result."""
        return Cost(*_attention_layer(node, tensor(node, "query"), tensor(node, "key"), node.attrs["num_head"]))


@aten("_transformer_encoder_layer_fwd")
class EncoderLayer(Aten):
    def cost(self, node: Node) -> Cost:
        """Attention with its projections, two linear layers, two layer norms and two residual sums."""
        x = node.inputs[0]
        macs, other = _attention_layer(node, x, x, node.attrs["num_heads"])
        hidden = prod(x.shape[:-1]) * tensor(node, "ffn_weight_1").shape[0]
        macs.append({"hidden": hidden, "width": x.shape[-1], "layers": 2})
        other += [{"biases": hidden + x.size}, {"|X|": x.size, "norms and sums": 2 * (7 + 1)}]
        return Cost(macs, other, {"Gelu" if node.attrs["use_gelu"] else "Relu": hidden})
