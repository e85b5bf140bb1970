"""The layers of hybrid LLMs that carry a state of fixed size in the place of a KV cache."""

from math import prod

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Factors, Operator, equate
from graphkit.ops.standard.attention import Heads, split_heads

from . import microsoft


def _windowed(node: Node, state: Shape) -> Shape:
    """For speculative decoding, the states of the last few tokens are kept."""
    return (node.attrs["state_window"], *state) if node.attrs.get("state_window") else state


@microsoft("CausalConvWithState")
class CausalConvWithState(Operator):
    def shape(self, node: Node) -> list[Shape]:
        x, attrs = node.inputs[0].shape, node.attrs
        is_extended = any(attrs.get(name) for name in ("input_channels", "state_length", "state_update_capacity"))
        if is_extended or attrs.get("state_channels_last", -1) != -1:
            raise Unknown("there is no rule for the layouts that only CUDA supports")
        history = (node.inputs[1].shape[-1] - 1) * attrs.get("dilation", 1)
        return [x, _windowed(node, (x[0], history, *x[2:]) if attrs.get("channels_last") else (*x[:-1], history))]

    def cost(self, node: Node) -> Cost:
        """A depthwise Conv, then its bias and Swish."""
        size, has_swish = node.output.size, node.attrs.get("activation", "none") != "none"
        macs = {"|Y|": size, "kernel": prod(node.inputs[1].shape[2:])}
        return Cost(macs, {"|Y|": size} if node.input(2) else 0, {"Swish": size} if has_swish else None)


@microsoft("LinearAttention")
class LinearAttention(Operator):
    def operands(self, node: Node) -> tuple[Heads, Heads]:
        """The queries and the values."""
        q = split_heads(node.inputs[0], node.attrs["q_num_heads"])
        return q, split_heads(node.inputs[2], node.attrs["kv_num_heads"])

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, node.input(3).dtype or node.inputs[0].dtype]

    def shape(self, node: Node) -> list[Shape]:
        q, v = self.operands(node)
        state: Shape = (q.batch, v.heads, q.size, v.size)
        if node.input(3).dims:
            state = (*state[:1], *map(equate, state[1:], node.inputs[3].shape[-3:]))
        return [(q.batch, q.length, max(q.heads, v.heads) * v.size), _windowed(node, state)]

    def cost(self, node: Node) -> Cost:
        """Each token updates every head's state, and each query reads it. A delta rule also reads it with the key."""
        (q, v), rule = self.operands(node), node.attrs.get("update_rule", "gated_delta")
        tokens, is_delta = q.batch * q.length, "delta" in rule
        passes = max(q.heads, v.heads) + v.heads * (1 + is_delta)
        other: list[Factors] = [{"|Y|": node.output.size}]
        other.append({"tokens": tokens, "|state|": v.heads * q.size * v.size, "sum and decay": 1 + ("gated" in rule)})
        other.append({"|V|": node.inputs[2].size, "FLOPs of the delta": 2 * is_delta})
        other.append({"|decay|": node.inputs[4].size if node.input(4) else 0})
        return Cost({"tokens": tokens, "passes over a state": passes, "qk_size": q.size, "v_size": v.size}, other)
