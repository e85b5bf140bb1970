"""What pruning saved: the parameters and MACs without the weights that are zero. One weight is read at a time."""

import numpy as np

from graphkit.analysis.cost.node_work import work_of
from graphkit.analysis.cost.parameters import ParameterUse, parameter_uses
from graphkit.analysis.cost.result import Costs, NodeCost, Quantity
from graphkit.analysis.cost.settings import operator_of
from graphkit.analysis.cost.symbols import byte_counts
from graphkit.analysis.shapes.inference import Inference
from graphkit.errors import Unknown, UsageError
from graphkit.ir import Array, Node, Tensor, Value, dtypes
from graphkit.ir.storage import RAW_DATA, Span
from graphkit.ops import Operator
from graphkit.ops.values import compute
from graphkit.ops.zeros import count_zeros
from graphkit.symbolic import Dim, total

_MOST_COMPUTED = 1 << 28  # elements of a weight that is computed from others, as by a pruning mask


def with_sparsity(costs: Costs, inference: Inference) -> Costs:
    """The costs with `nonzero_params` and `nonzero_macs`, which are unknown where a weight's format is."""
    if inference.graph.model.modules is not None:
        raise UsageError(
            "sparsity is counted from a model's stored weights, and a recording of PyTorch calls holds none",
            hint="Convert the model to ONNX first; in Python, add export=True",
        )
    counter = _ZeroCounter(inference)
    pairs = list(zip(inference.graph.walk(), costs.nodes, strict=True))
    params = [counter.nonzero_params(node) for node, _ in pairs]
    return costs.with_metrics(
        per_node={"nonzero_params": params, "nonzero_macs": [counter.nonzero_macs(*pair) for pair in pairs]}
    )


class _ZeroCounter:
    def __init__(self, inference: Inference) -> None:
        self.findings, self.bind = inference.findings, byte_counts(inference).bind
        self.uses: dict[Node, list[ParameterUse]] = {}
        self.matrices: dict[Node, list[ParameterUse]] = {}
        for use in parameter_uses(inference.graph, inference.findings):
            if use.stored.rank > 1:
                self.matrices.setdefault(use.node, []).append(use)
            self.uses.setdefault(use.owner, []).append(use)
        self.arguments = {
            inner: outer
            for call, body in self.findings.expansions.items()
            for inner, outer in zip(body.inputs, filter(None, call.inputs), strict=False)
        }
        self.body_inputs = {
            inner: outer
            for node in inference.graph.walk()
            for body in node.bodies.values()
            for inner, outer in zip(reversed(body.inputs), reversed(node.inputs), strict=False)
        }
        self._plain_zeros: dict[Value, int] = {}

    def nonzero_params(self, node: Node) -> int | None:
        try:
            return sum(use.count - self._zeros_of(use) for use in self.uses.get(node, ()))
        except Unknown:
            return None

    def nonzero_macs(self, node: Node, cost: NodeCost) -> Quantity:
        if not cost.macs:
            return cost.macs
        try:
            if cost.runs is None or (cost.cost is None and node not in self.findings.expansions):
                return cost.macs - self._skipped(node, cost.macs)  # Its MACs are a sum over unequal trips.
            return cost.macs - self.bind(self._skipped(node)) * cost.runs
        except Unknown:
            return None

    def _skipped(self, node: Node, macs: Dim | None = None) -> Dim:
        """How many MACs of one run, or of `macs`, multiply by a zero weight. All weights are used equally often."""
        if node in self.findings.expansions:
            body = self.findings.expansions[node]
            works = ((inner, work.macs) for inner, work in work_of(body, self.findings).items() if work.macs != 0)
            return total(self._skipped(inner, None if inner.graph is body else macs) for inner, macs in works)
        operator = operator_of(node, self.findings)
        indices = [index for index in operator.multiplies if node.input(index).from_weights]
        if len(indices) > 1 and indices[0] == 0:  # Of two stored operands, the second is the weight.
            del indices[0]
        stacks = () if indices else (self._stack_behind(node.input(index)) for index in operator.multiplies)
        if any(stack and self._zeros_in(stack) for stack in stacks):
            raise Unknown(f"which of the stacked weights {node} uses is not known until the model runs")
        if not operator.multiplies and any(map(self._zeros_of, self.matrices.get(node, ()))):
            raise Unknown(f"it is not known how often {node} uses each weight")
        zeros = sum(self._zeros_at(node, index) for index in indices)
        if not zeros:
            return 0
        weights = total(_weights_at(operator, node, index) for index in indices)
        return (operator.weight_macs(node) if macs is None else macs) // weights * zeros

    def _stack_behind(self, value: Value) -> Value | None:
        """The weights of which this operand is one matrix, as a Scan or a lookup by layer or expert picks it."""
        value = self._argument(value)
        node, stack = value.producer, None
        if node is not None and node.inputs:
            operator = operator_of(node, self.findings)
            if operator.is_lookup:
                stack = node.inputs[0]
            elif operator.forwards_weight:
                return self._stack_behind(node.inputs[0])
        else:
            stack = self.body_inputs.get(value)
        return stack if stack and stack.from_weights and len(stack.dims or ()) > 2 else None

    def _zeros_of(self, use: ParameterUse) -> int:
        """Among the parameters of one stored tensor."""
        operator, stored = operator_of(use.node, self.findings), use.stored
        assert stored.tensor is not None
        if stored.tensor.is_sparse:
            return self._stored_zeros(stored) - (stored.tensor.size - stored.tensor.stored_size)
        if use.count == stored.size and not _is_coded(operator, use.node, use.index):
            return self._zeros_in(self._dequantized(use))
        arrived = use.node.inputs[use.index]
        return operator.zero_weights(
            use.node, use.index, lambda v: self._read(stored if v is arrived and not v.is_fixed else v)
        )

    def _dequantized(self, use: ParameterUse) -> Value:
        """The parameter as its user gets it: after a QuantizeLinear and its inverse, or less its zero point."""
        value = use.stored
        users = list(use.node.output.users)
        if use.node.op == "QuantizeLinear" and users and operator_of(users[0], self.findings).dequantizes:
            value = users[0].output
        elif use.stored.dtype in dtypes.NARROW_INTEGERS and use.node.op == "Sub":
            value = use.node.output
        return value if value.is_fixed and value.size == use.stored.size else use.stored

    def _zeros_at(self, node: Node, index: int) -> int:
        operator = operator_of(node, self.findings)
        if operator.pads_weights or _is_coded(operator, node, index):
            return operator.zero_weights(node, index, self._read)
        return self._zeros_in(node.inputs[index])

    def _zeros_in(self, value: Value) -> int:
        """In a tensor that is computed from weights, which is not computed if it only rearranges them."""
        while (value := self._argument(value)).tensor is None and (node := value.producer) is not None:
            operator = operator_of(node, self.findings)
            if operator.dequantizes and not operator.is_lookup:
                return operator.zero_weights(node, 0, self._read)
            if not operator.forwards_weight or node.inputs[0].size != value.size:
                break
            value = node.inputs[0]
        return count_zeros(self._read(value)) if value.tensor is None else self._stored_zeros(value)

    def _stored_zeros(self, value: Value) -> int:
        if value not in self._plain_zeros:
            assert value.tensor is not None
            self._plain_zeros[value] = _streamed_zeros(value.tensor)
        return self._plain_zeros[value]

    def _argument(self, value: Value) -> Value:
        """For an input of a function, what the call passes."""
        while value in self.arguments:
            value = self.arguments[value]
        return value

    def _read(self, value: Value) -> Array:
        value = self._argument(value)
        if value.tensor is not None:
            return value.tensor.array()
        node = value.producer
        if node is None or not value.is_static or value.size > _MOST_COMPUTED:
            raise Unknown(f"the elements of {value.name!r} are not known until the model runs")
        result = compute(node, [self._read(each) if each else None for each in node.inputs])[node.outputs.index(value)]
        assert result is not None
        return result


def _is_coded(operator: Operator, node: Node, index: int) -> bool:
    """Whether the operator reads this input as codes, among which zero may have another one than 0."""
    has_own_rule = type(operator).zero_weights is not Operator.zero_weights or index in operator.zero_points
    is_packed = type(operator).parameters is not Operator.parameters and operator.dequantizes
    return node.inputs[index].dtype not in dtypes.PLAIN.keys() & dtypes.FLOATS and (has_own_rule or is_packed)


def _weights_at(operator: Operator, node: Node, index: int) -> Dim:
    """How many weights an input holds, which differs from its size if they are packed or padded."""
    value = node.inputs[index]
    is_packed = _is_coded(operator, node, index) and type(operator).parameters is not Operator.parameters
    return operator.parameters(node, index, value) if is_packed or operator.pads_weights else value.size


def _streamed_zeros(tensor: Tensor) -> int:
    span = None if tensor.is_sparse else Span.of(tensor.proto.raw_data)  # type: ignore[union-attr]
    if span is None or span.field != RAW_DATA or dtypes.BITS[tensor.dtype] % 8:
        return count_zeros(tensor.array())
    return sum(count_zeros(np.frombuffer(chunk, dtypes.to_numpy(tensor.dtype))) for chunk in span.chunks())
