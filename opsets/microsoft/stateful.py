"""The layers of hybrid LLMs that carry a state of fixed size in the place of a KV cache."""

from math import prod

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank, equate
from graphkit.ops.standard.attention import Heads, split_heads
from graphkit.symbolic import Dim, maximum

from . import microsoft


def _windowed(node: Node, state: Shape) -> Shape:
    """For speculative decoding, the states of the last few tokens are kept."""
    return (node.attrs["state_window"], *state) if node.attrs.get("state_window") else state


@microsoft("CausalConvWithState")
class CausalConvWithState(Operator):
    bias = 2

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
        return Cost(macs, {"|Y|": size} if node.input(self.bias) else 0, {"Swish": size} if has_swish else None)


@microsoft("VarlenCausalConvWithState")
class VarlenCausalConvWithState(CausalConvWithState):
    """The tokens of all requests lie in one axis, and input 2 says where each request starts."""

    settings = (2, 5)
    bias = 3

    def shape(self, node: Node) -> list[Shape]:
        x, state = check_rank(node.inputs[0], 2), check_rank(node.inputs[4], 3)
        channels = equate(x[1], node.inputs[1].shape[0], "the input's and the weight's channels")
        return [x, state, (state[0], node.attrs.get("state_update_capacity", 0), channels)]

    def cost(self, node: Node) -> Cost:
        """A depthwise Conv, then its bias and Swish."""
        if node.input(6):
            raise Unknown("there is no rule for kernels that change from token to token")
        return super().cost(node)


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
        return Cost(*_recurrence_counts(node, *self.operands(node), node.input(4)))


@microsoft("GatedDeltaNet")
class GatedDeltaNet(Operator):
    """Linear attention on [tokens, heads, size] or [batch, length, heads, size], with its gates' activations fused."""

    settings = (3, 9, 10)

    def operands(self, node: Node) -> tuple[Heads, Heads]:
        """The queries and the values, with all tokens in one sequence."""
        query, tokens = node.inputs[0], prod(self.token_axes(node))
        if node.input(1):
            (q_heads, qk_size), (v_heads, v_size) = query.shape[-2:], node.inputs[2].shape[-2:]
        else:
            _, v_heads, v_size, qk_size = check_rank(node.inputs[6], 4)  # only the state tells how input 0 is packed
            q_heads = (query.shape[-1] - v_heads * v_size) // (2 * qk_size)
        return Heads(1, q_heads, tokens, qk_size), Heads(1, v_heads, tokens, v_size)

    def token_axes(self, node: Node) -> Shape:
        return check_rank(node.inputs[0], 3, 4)[:-2] if node.input(1) else check_rank(node.inputs[0], 2, 3)[:-1]

    def requests(self, node: Node) -> Dim:
        if node.input(3):
            return node.inputs[3].size - 1
        return node.inputs[0 if len(self.token_axes(node)) == 2 else 6].shape[0]

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.FLOAT, dtypes.FLOAT]

    def shape(self, node: Node) -> list[Shape]:
        (q, v), tokens, decay = self.operands(node), self.token_axes(node), node.input(4)
        batch = self.requests(node)
        decays = prod(decay.shape[len(tokens) :]) if decay else v.heads
        update = node.attrs.get("state_update_capacity", 0) * (decays + q.heads * q.size + v.heads * v.size)
        return [(*tokens, maximum(q.heads, v.heads), v.size), (batch, v.heads, v.size, q.size), (batch, update)]

    def cost(self, node: Node) -> Cost:
        """It costs as much as LinearAttention, after the gates' activations and the norms of queries and keys."""
        (q, v), attrs, decay = self.operands(node), node.attrs, node.input(4)
        macs, other = _recurrence_counts(node, q, v, decay)
        activations: dict[str, Dim] = {}
        if attrs.get("qk_l2_norm"):
            other.append({"|Q| + |K|": 2 * prod(q), "FLOPs per element": 3})
        if decay and (gate := attrs.get("gate_activation", "none")) != "none":
            other.append({"|decay|": decay.size, "bias and scale": 2})
            activations["Softplus" if gate in ("softplus", "qwen") else "Sigmoid"] = decay.size
        if node.input(5) and attrs.get("beta_activation") == "sigmoid":
            activations["Sigmoid"] = activations.get("Sigmoid", 0) + node.inputs[5].size
        return Cost(macs, other, activations)


def _recurrence_counts(node: Node, q: Heads, v: Heads, decay: Value) -> tuple[Factors, list[Factors]]:
    """The MACs and the other FLOPs of linear attention."""
    rule = node.attrs.get("update_rule", "gated_delta")
    tokens, is_delta = q.batch * q.length, "delta" in rule
    passes = maximum(q.heads, v.heads) + v.heads * (2 if is_delta else 1)
    other: list[Factors] = [
        {"|Y|": node.output.size},
        {"tokens": tokens, "|state|": v.heads * q.size * v.size, "sum and decay": 2 if "gated" in rule else 1},
        {"|V|": prod(v), "FLOPs of the delta": 2 if is_delta else 0},
        {"|decay|": decay.size if decay else 0},
    ]
    return {"tokens": tokens, "passes over a state": passes, "qk_size": q.size, "v_size": v.size}, other
