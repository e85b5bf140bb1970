"""What a reader must know beside the numbers: what is missing, and what the symbols stand for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.quantized import has_qdq_activations
from graphkit.analysis.cost.result import Costs, NodeCost, TensorInfo
from graphkit.errors import as_typed, counted
from graphkit.symbolic import symbols_of
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table

_MOST_CAUSES = 6
_MOST_SYMBOLS = 12


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def type_of(tensor: TensorInfo) -> str:
    """A tensor's type and shape, such as `float32[batch, 3]`."""
    if tensor.shape is None:
        return f"{tensor.dtype} of unknown shape" if tensor.dtype else "unknown type and shape"
    return f"{tensor.dtype or '?'}[{', '.join('?' if size is None else str(size) for size in tensor.shape)}]"


def causes(costs: Costs) -> list[str]:
    """Each reason why nodes are uncounted, once. In the graph's order, a cause comes before its consequences."""
    roots: dict[str, NodeCost] = {}
    members: dict[tuple[str, str], list[NodeCost]] = {}
    for node in costs.uncounted:
        root = roots.setdefault(node.uncounted, node)
        members.setdefault((root.op, root.uncounted.replace(repr(root.name), "")), []).append(node)
    lines = [f"{as_typed(nodes[0].uncounted.rstrip('.'))}. {_affected(nodes)}" for nodes in members.values()]
    if len(lines) > _MOST_CAUSES:
        lines[_MOST_CAUSES:] = [f"{counted(len(lines) - _MOST_CAUSES, 'more cause')}; --format json lists them all."]
    return lines


def _affected(nodes: list[NodeCost]) -> str:
    if len(nodes) == 1:
        return f"Uncounted: {nodes[0].op} {nodes[0].path!r}."
    ops = [f"{count:,} {op}" for op, count in Counter(node.op for node in nodes).items()]
    return f"Uncounted: {listed(ops, 4)}, from {nodes[0].path!r} on."


def incomplete_blocks(costs: Costs, subject: str = "The count") -> list[Block]:
    """What is missing from the numbers, and what they take on trust."""
    if costs.status != "incomplete":
        return _trust_blocks(costs, subject)
    missing = f"{len(costs.uncounted):,} of {counted(len(costs.nodes), 'node')} uncounted"
    heading = Paragraph(f"{subject} is incomplete, with {missing}:", "warning")
    return [heading, *(Paragraph(cause, is_item=True) for cause in causes(costs)), *_trust_blocks(costs, subject)]


def _trust_blocks(costs: Costs, subject: str) -> list[Block]:
    names = listed(list(map(repr, costs.declared_shapes)), 3)
    text = f"{subject} rests on the shape that the file declares for {names}, which no rule confirms and may be stale."
    texts = [text] if names else []
    if costs.assumptions:
        more = f" (and likewise for {len(costs.assumptions) - 1:,} more)" if costs.assumptions[1:] else ""
        texts.append(f"{subject} assumes that {costs.assumptions[0]}{more}.")
    return [Paragraph(each, "note") for each in texts]


def symbol_blocks(costs: Costs, names: Iterable[str], estimate: Estimator) -> list[Block]:
    """What these symbols are, and how to turn them into numbers."""
    names = [name for name in names if name in costs.symbols]
    if not names:
        return []
    rows: list[list[Cell]] = [[Name(name), meaning_of(costs, name)] for name in names[:_MOST_SYMBOLS]]
    if len(names) > _MOST_SYMBOLS:
        rows.append([Name(f"({len(names) - _MOST_SYMBOLS:,} more)", is_minor=True), "--format json lists them all"])
    return [
        Table([Column("Symbol", "name"), Column("Stands for", "wrapped")], rows),
        Paragraph(way_to_numbers(costs, names, estimate), "note"),
    ]


def way_to_numbers(costs: Costs, names: list[str], estimate: Estimator) -> str:
    """The options that would turn these symbols into numbers, or an empty string if there are no symbols."""
    names = [name for name in names if name in costs.symbols]
    if not names:
        return ""
    given = [name for name in names if costs.symbols[name].origin == "input" or _is_input_value(costs, name)]
    shown = given[:4] or names[:1]
    options = " ".join(_option(costs, name, estimate.size_of(name)) for name in shown)
    options += " ..." if len(shown) < len(given or names) else ""
    if not given:
        return as_typed(f"For numbers, observe a run with --inputs FILE.npz, or assume them with {options}")
    if len(given) < len(names):
        return as_typed(f"For numbers, add {options}; --inputs FILE.npz also observes what depends on data.")
    return as_typed(f"For numbers, add {options}, or --inputs FILE.npz.")


def _option(costs: Costs, name: str, size: int) -> str:
    if not _is_input_value(costs, name):
        return f"--dim {name}={size}"
    return f"--value {name}={'true' if costs.tensors[name].dtype == 'bool' else size}"


def _is_input_value(costs: Costs, name: str) -> bool:
    """Whether the symbol is the value of a scalar input, such as a condition or a trip count."""
    return name in costs.inputs and costs.symbols[name].origin == "data" and costs.tensors[name].shape in ((), (1,))


def symbols_in_totals(costs: Costs) -> list[str]:
    return [symbol.name for symbol in symbols_of(costs.totals.values())]


def meaning_of(costs: Costs, name: str) -> str:
    info = costs.symbols[name]
    if _is_input_value(costs, name):
        return f"the value of the input {name!r}"
    if info.origin == "data":
        source = f"depends on data, at node {info.node!r}" if info.node else "depends on data"
        if info.max is None:
            return source if info.min is None else f"{source}; {info.min} or more"
        return f"{source}; {'up' if info.min is None else info.min} to {info.max}"
    for input_name in costs.inputs:
        for axis, size in enumerate(costs.tensors[input_name].shape or ()):
            if str(size) == name:
                return f"axis {axis} of the input {input_name!r}"
    return "a size of the inputs"


def qdq_blocks(costs: Costs, *, has_moved_weights: bool) -> list[Block]:
    sentences = []
    if has_qdq_activations(costs):
        sentences.append(
            "This is a QDQ model: peak activations, traffic and FLOPs count the float tensors between DequantizeLinear "
            "and QuantizeLinear, which an integer runtime never makes. `graphkit memory` plans without them."
        )
    if has_moved_weights:
        sentences.append("Quantized weights are shown at the nodes that use them; JSON has them at DequantizeLinear.")
    return [Paragraph(" ".join(sentences), "note")] if sentences else []


def solved_blocks(costs: Costs) -> list[Block]:
    """What the model says of its own sizes."""
    if costs.conditions:
        return [Paragraph(f"{where_formulas_hold(costs.conditions)} For other sizes, give numbers.", "note")]
    sizes = ", ".join(f"{name}={size}" for name, size in costs.solved.items())
    return [Paragraph(f"The model runs only with {sizes}, so the counts use that.", "note")] if sizes else []


def estimate_blocks(estimate: Estimator, most: int | None = None) -> list[Block]:
    """Names the sizes that the estimates so far have assumed, or the first `most` of them."""
    taken = estimate.assumptions if most is None else listed(estimate.assumptions.split(", "), most)
    return [Paragraph(f"Figures with ≈, shares and order are estimates, for {taken}.", "note")] if taken else []
