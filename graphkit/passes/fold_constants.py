"""Computes ahead whatever no input affects.

before: Reshape(x, Concat(Gather(Shape(x), 0), -1)), with x [8, 4, 4]
after:  Reshape(x, [8, -1])
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unknown, counted
from graphkit.ir import Array, Graph, Node, Tensor, Value, dtypes
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ir.storage import MissingWeights
from graphkit.ops import find, traits
from graphkit.ops.operator import RULE_FAILURES, amount
from graphkit.ops.schema import is_reviewed
from graphkit.ops.values import compute, has_formulas
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Run, option

MiB = 1 << 20
MAX_MACS = 1 << 28  # of one fold; NumPy takes seconds for as many in float16 or integers
INITIALIZER_INPUTS_HELP = "treat initializers that are also inputs as constants, and drop those inputs"


@dataclass
class FoldConstants(Pass):
    """Compute ahead what no input affects, and remove the dead code that this leaves."""

    max_bytes: int = option(MiB, options.byte_count, "how much one fold may grow the model")
    skip: tuple[str, ...] = option((), options.names, "operators to leave as they are")
    freeze_initializers: bool = option(False, options.flag, INITIALIZER_INPUTS_HELP)
    max_tensor_bytes: int = option(32 * MiB, options.byte_count, "the largest tensor to hold in memory for a fold")

    def intent(self, before: Graph, after: Graph) -> Intent:
        return Intent(freezes_initializers=self.freeze_initializers and bool(before.overridable))

    def run(self, graph: Graph, run: Run) -> Outcome:
        if self.freeze_initializers:
            freeze_initializers(graph)
        before = graph.count_nodes()
        folder = Folder(self)
        folder.fold(graph)
        dead = before - folder.folded - graph.count_nodes()
        summary = f"{counted(folder.folded, 'node')} folded" + (f", {dead:,} dead removed" if dead > 0 else "")
        return Outcome(summary, folder.notes(graph) + forced_size_notes(folder.solved))


def freeze_initializers(graph: Graph) -> None:
    if graph.overridable:
        graph.set_graph_inputs(graph.required_inputs)


def forced_size_notes(solved: Mapping[str, int]) -> tuple[str, ...]:
    """A rewrite may remove the very node that failed at other sizes, so the user must hear of it."""
    sizes = ", ".join(f"{name}={size}" for name, size in solved.items())
    return (f"the model runs only with {sizes}, and the rewrites rely on that",) if sizes else ()


class Folder:
    """One sweep of folding, which remembers what it refused and why."""

    def __init__(self, limits: FoldConstants) -> None:
        self.limits = limits
        self.skipped = {name.lower() for name in limits.skip}
        self.folded = 0
        self.dequantized: set[Value] = set()
        self.refused: dict[Node, str] = {}
        self.oversized: set[Node] = set()  # too large to store, but a smaller result may be computed through them
        self.disputed: set[Node] = set()
        self.solved: Mapping[str, int] = {}
        self.inner_names: dict[Graph, set[str]] = {}

    def fold(self, graph: Graph, only: Callable[[Node], bool] = lambda node: True) -> None:
        with graph.keeping(named_elsewhere(graph)):
            graph.remove_dead_code()
            inference = infer(graph)
            self.disputed, self.solved = inference.findings.disputed, inference.sizes.solved
            for node in list(graph.walk()):
                if all(value.is_fixed for value in node.outputs if value.name) and not node.bodies and only(node):
                    self._fold(node)
            graph.remove_dead_code()

    def notes(self, graph: Graph) -> tuple[str, ...]:
        left = [(node, reason) for node, reason in self.refused.items() if node in node.graph]
        examples = {reason: node for node, reason in reversed(left)}
        notes = [
            f"{examples[reason]}{f' and {count - 1:,} more' if count > 1 else ''} not folded: {reason}"
            for reason, count in Counter(reason for _, reason in left).most_common(5)
        ]
        if defaults := [value for value in graph.overridable if value.users]:
            notes.append(
                f"{counted(len(defaults), 'initializer')} (such as {defaults[0].name!r}) not folded: each is also an "
                "input, which a caller may override. Set `freeze_initializers: true` to treat them as constants"
            )
        return tuple(notes)

    def _fold(self, node: Node) -> None:
        if node.op.lower() in self.skipped or (node.op == "Constant" and _must_stay_a_node(node.output)):
            return
        outputs = [value for value in node.outputs if value.name]
        if node.op == "Identity" and _copies_a_weight(node) and not self._is_reused_within(node.inputs[0], node.graph):
            node.graph.replace_uses(node.output, node.inputs[0])
            node.graph.remove(node)
            self.folded += 1
            return
        try:
            contents = self._contents(node, outputs)
        except (Unknown, MissingWeights) as refusal:
            self.refused[node] = str(refusal)
            return
        if contents is None:
            return
        graph = node.graph
        for value, content in zip(outputs, contents, strict=True):
            data = value.data
            if _must_stay_a_node(value) and graph.opsets.get("", 0) >= 9:
                tensor = content if isinstance(content, Tensor) else Tensor.from_array(content, graph.model.scratch)
                graph.add("Constant", [], {"value": tensor}, outputs=[value], before=node, like=node)
                value.tensor = tensor
            else:
                if self._is_reused_within(value, graph) and not value.exports:
                    value.name = graph.fresh_name(value.name)  # As an initializer it is in scope for earlier bodies.
                graph.store(value, content).data = data
                value.proto = value.proto if value.exports else None
        graph.remove(node)
        self.folded += 1

    def _is_reused_within(self, value: Value, graph: Graph) -> bool:
        """Whether a body within `graph` has a tensor of its own with that name."""
        if graph not in self.inner_names:
            bodies = (each for each in graph.graphs() if each is not graph)
            self.inner_names[graph] = {inner.name for body in bodies for inner in body.values()}
        return value.name in self.inner_names[graph]

    def _contents(self, node: Node, outputs: list[Value]) -> list[Tensor | Array] | None:
        """What to store for each output. None if an input was itself left unfolded."""
        if node.op == "Constant" and node.output.tensor is not None:
            return None if node.output.tensor.is_sparse else [node.output.tensor]
        inputs = [value for value in node.inputs if value.name]
        if node.output.dtype in dtypes.FLOATS and (_dequantizes(node) or not self.dequantized.isdisjoint(inputs)):
            self.dequantized.update(outputs)
            raise Unknown("quantized weights stay quantized")
        if node.op == "Unpack":
            raise Unknown("packed weights stay packed")
        if not is_reviewed(node.domain, node.op, node.opset):
            raise Unknown(f"graphkit does not know what {node.op} computes at opset {node.opset}")
        disputed = self.disputed.intersection(node.output.users)
        if node.output.dtype in dtypes.FLOATS and any(_sets_size_of(user, node.output) for user in disputed):
            raise Unknown("as a constant it would make ONNX infer another size than runtimes give")
        left = {value.producer for value in inputs if value.producer in self.refused}
        if not left <= self.oversized and any(value.data is None for value in outputs):
            return None
        if not all(value.is_static and value.dtype for value in outputs):
            raise Unknown(outputs[0].why_unknown or "the size of its output is not fixed")
        freed = {value: value.tensor.nbytes for value in inputs if value.tensor and _is_last_user(node, value)}
        if sum(int(value.nbytes) for value in outputs) - sum(freed.values()) > self.limits.max_bytes:
            if not self._why_too_costly(node) and all(map(self._is_at_hand, inputs)):
                self.oversized.add(node)
            raise Unknown(f"the model would grow by more than max_bytes ({self.limits.max_bytes:,})")
        if _copies_a_weight(node):
            raise Unknown("a weight that several nodes share would be stored, and counted, twice")
        if any(value.data is not None and has_formulas(value.data) for value in (*inputs, *outputs)):
            return None
        if all(value.data is not None for value in outputs):
            return [value.data for value in outputs if value.data is not None]
        if not all(map(self._is_at_hand, inputs)):
            return None
        source = node.input(0).tensor
        if source is not None and not source.is_sparse and traits(node).is_view and source.dtype == node.output.dtype:
            return [source.reshaped(node.output.shape)]  # type: ignore[arg-type]
        if reason := self._why_too_costly(node):
            raise Unknown(reason)
        return [result for result in self._computed(node) if result is not None]

    def _is_at_hand(self, value: Value) -> bool:
        if value.data is not None:
            return not has_formulas(value.data)
        return value.tensor is not None or value.producer in self.oversized

    def _why_too_costly(self, node: Node) -> str:
        tensors = [value for value in (*node.inputs, *node.outputs) if value.name]
        held = [int(value.nbytes) for value in tensors if value.is_static]
        if max(*held, sum(held) // 2) > self.limits.max_tensor_bytes:
            return f"its tensors are too large for max_tensor_bytes ({self.limits.max_tensor_bytes:,})"
        return f"it takes more than {MAX_MACS:,} MACs" if _macs(node) > MAX_MACS else ""

    def _computed(self, target: Node) -> list[Array | None]:
        """Compute a node, after the oversized ones that it reads from."""
        arrays: dict[Value, Array | None] = {}
        pending = [target]
        while pending:
            node = pending[-1]
            needed = [value for value in node.inputs if value.producer in self.oversized and value not in arrays]
            if needed and needed[0].producer is not None:
                pending.append(needed[0].producer)
                continue
            if sum(data.nbytes for data in arrays.values() if data is not None) > 2 * self.limits.max_tensor_bytes:
                raise Unknown(f"its tensors are too large for max_tensor_bytes ({self.limits.max_tensor_bytes:,})")
            inputs = [
                arrays.get(each, each.data) if each.tensor is None else each.tensor.array() for each in node.inputs
            ]
            arrays.update(zip(node.outputs, compute(pending.pop(), inputs), strict=True))
        return [arrays[value] for value in target.outputs]


def _sets_size_of(user: Node, value: Value) -> bool:
    return any(each is value and index in traits(user).settings for index, each in enumerate(user.inputs))


def _dequantizes(node: Node) -> bool:
    if node.op in ("Cast", "CastLike"):
        return node.inputs[0].dtype in dtypes.NARROW_INTEGERS and bool(node.inputs[0].dims)
    return traits(node).dequantizes


def _copies_a_weight(node: Node) -> bool:
    """Whether both the weight and what `node` makes of it would stay in the model."""
    source = node.input(0)
    if source.tensor is None or source.dtype not in dtypes.FLOATS or source.tensor.size <= 1 or node.output.exports:
        return False
    if not traits(node).forwards_weight or not _meet_activations(node.output.users):
        return False
    return _meet_activations(user for user in source.users if user is not node)


def _meet_activations(users: Iterable[Node]) -> bool:
    """Whether the weight reaches a node that cannot be folded, directly or through nodes that only pass it on."""
    pending = [iter(users)]
    while pending:
        node = next(pending[-1], None)
        if node is None:
            pending.pop()
        elif not all(value.is_fixed for value in node.outputs if value.name):
            return True
        elif traits(node).forwards_weight:
            pending.append(iter(node.output.users))
    return False


def _macs(node: Node) -> int:
    operator = find(node)
    try:
        return 0 if operator is None else int(amount(operator.cost(node).macs))
    except (Unknown, *RULE_FAILURES):
        return 0


def _must_stay_a_node(value: Value) -> bool:
    """A graph's output stays a Constant node, because some runtimes refuse an initializer as an output."""
    return bool(value.exports)


def _is_last_user(node: Node, value: Value) -> bool:
    return not value.exports and all(user is node for user in value.users)
