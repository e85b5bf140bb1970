"""What `graphkit explain` says about one node: its shapes, rule and arithmetic, or why it is uncounted."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from graphkit.analysis.cost.activations import activation_key
from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.metrics import Metric
from graphkit.analysis.cost.result import Amount, Costs, Group, NodeCost, Quantity
from graphkit.errors import UsageError, counted, no_such
from graphkit.ops.operator import Count, Factors, amount
from graphkit.symbolic import Dim, symbols_of
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table, Verbatim, facts
from graphkit.views.text.timing import achieved, how_measured
from graphkit.views.units import at_least, exact, human, percent

_CLOSE_NAMES = 200  # how many names go through the slow search for a suggestion
_CHAIN_ENDS = 5
_SINGLE_FACTOR = re.compile(r"\w+(\([^()]*\))?")


def find_node(costs: Costs, wanted: str) -> NodeCost:
    """The node that has this path, name or output."""
    for names_of in (
        lambda node: (node.path,),
        lambda node: (node.name,),
        lambda node: node.outputs,
        lambda node: [output.removeprefix(f"{node.parent}/{node.body}/") for output in node.outputs],
    ):
        found = [node for node in costs.nodes if wanted in names_of(node)]
        if len(found) == 1:
            return found[0]
        if found:
            paths = notes.listed([repr(node.path) for node in found], 6)
            raise UsageError(f"{wanted!r} could be {len(found)} nodes", hint=f"Give one of the paths {paths}")
    for relation, is_related in (
        ("a tensor that no node produces. It is read by", lambda node: wanted in node.inputs),
        ("a module. It holds", lambda node: wanted in node.scopes),
        ("an operator. It is used by", lambda node: wanted == node.op),
    ):
        related = sorted(filter(is_related, costs.nodes), key=lambda node: not node.macs)
        if related:
            raise UsageError(f"{wanted!r} is {relation} {notes.listed([repr(node.path) for node in related], 3)}")
    names = [name for node in costs.nodes for name in (node.path, *node.outputs)]
    pieces = {wanted.lower()[start : start + 3] for start in range(len(wanted))}
    names.sort(key=lambda name: (-sum(piece in name.lower() for piece in pieces), len(name)))
    raise no_such("node", wanted, names[:_CLOSE_NAMES])


def explain(costs: Costs, node: NodeCost) -> list[Block]:
    operator = f"{node.domain}::{node.op}" if node.domain else node.op
    blocks: list[Block] = [Paragraph(f"{node.path}: {operator}", "title")]
    if place := _place(node):
        blocks.append(facts(place))
    blocks.append(facts([*_tensors(costs, "Input", node.inputs), *_tensors(costs, "Output", node.outputs)]))
    if node.macs is not None:
        rule = " ".join(node.rule.split()) if node.cost else "Its cost is the sum over its body's nodes, or its trips."
        blocks += [Paragraph(rule)] if rule else []
    columns = [Column("", "name"), Column("", "word"), Column("", "wrapped")]
    blocks.append(Table(columns, [*_arithmetic(costs, node), *_other_metrics(costs, node)]))
    blocks += _backward(costs, node) + _kernel(costs, node) + _bodies(costs, node) + _origin_of_unknown(costs, node)
    estimate = Estimator(costs)
    if node.macs and (whole := estimate(costs.totals["macs"])):
        share = percent(estimate(node.macs), whole)
        known = "counted " if costs.status == "incomplete" else ""
        basis = "" if isinstance(costs.totals["macs"], int) else f", estimated for {estimate.assumptions}"
        blocks.append(Paragraph(f"It has {share} of the model's {known}MACs{basis}."))
    sizes = [size for name in (*node.inputs, *node.outputs) for size in costs.tensors[name].shape or ()]
    symbols = symbols_of([node.macs, node.flops, node.runs, *sizes])
    return blocks + notes.symbol_blocks(costs, (symbol.name for symbol in symbols), estimate)


def _backward(costs: Costs, node: NodeCost) -> list[Block]:
    """The arithmetic of each call that the node causes in a training step's backward pass."""
    blocks: list[Block] = []
    for call, is_recomputed, times in costs.training.backward.get(node.path, ()) if costs.training else ():
        verb = "A checkpoint recomputes" if is_recomputed else "The backward pass calls"
        often = f" {times:,} times. For each call:" if times > 1 else "."
        blocks.append(Paragraph(f"{verb} {call.op}{often} {' '.join(call.rule.split())}".strip()))
        columns = [Column("", "name"), Column("", "word"), Column("", "wrapped")]
        blocks.append(Table(columns, _arithmetic(costs, call)))
    return blocks


def _kernel(costs: Costs, node: NodeCost) -> list[Block]:
    if costs.timing is None:
        return []
    if not any(node.path in kernel.nodes for kernel in costs.timing.kernels):
        return [Paragraph("No kernel ran for it: the runtime has removed it, or its branch was not taken.")]
    rate, others = achieved(node.flops, node.amount("seconds")), costs.timing.sharing_with(node.path)
    sentences = [f"It achieves {rate}FLOP/s."] if rate != "-" else []
    sentences += [f"It shares a kernel with {notes.listed([repr(each) for each in others], 8)}."] if others else []
    return [Paragraph(" ".join([*sentences, how_measured(costs.timing)]))]


def _place(node: NodeCost) -> list[list[Cell]]:
    rows: list[list[Cell]] = [["Module", node.module]] if node.module else []
    if node.parent:
        runs = {None: "an unknown number of times", 0: "never", 1: "once"}.get(node.runs)  # type: ignore[arg-type]
        rows += [["Inside", f"the {node.body} of {node.parent!r}"], ["Runs", runs or f"{_factor(node.runs)} times"]]
    return rows


def _tensors(costs: Costs, label: str, names: Sequence[str]) -> list[list[Cell]]:
    kinds = {"weight": ", constant", "input": ", an input of the model", "activation": ""}
    tensors = [(name, costs.tensors[name]) for name in names]
    return [[label, f"{name}: {notes.type_of(tensor)}{kinds[tensor.kind]}"] for name, tensor in tensors]


def _arithmetic(costs: Costs, node: NodeCost) -> list[list[Cell]]:
    if node.macs is None or node.flops is None:
        return [["MACs", "=", "unknown"], ["FLOPs", "=", "unknown"]]
    if node.cost is None or node.runs is None:
        return [*_derivation("MACs", [], 1, node.macs, node), *_derivation("FLOPs", [], 1, node.flops, node)]
    macs = amount(node.cost.macs)
    flops: list[Factors] = [{"2": 2, "MACs" if node.runs == 1 else "MACs of one run": macs}] if macs != 0 else []
    flops += _products(node.cost.other, "other arithmetic")
    for name, count in (node.cost.activations or {}).items():
        weight = costs.activation_weights.get(activation_key(name), 1)
        flops.append({f"elements of {name}": count, "FLOPs per element": weight})
    return [
        *_derivation("MACs", _products(node.cost.macs, ""), node.runs, node.macs, node),
        *_derivation("FLOPs", flops, node.runs, node.flops, node),
    ]


def _products(count: Count, name: str) -> list[Factors]:
    """The products that a count adds up. A bare number becomes one factor, called `name`."""
    if isinstance(count, Mapping):
        return [count]
    if isinstance(count, Sequence):
        return [product for part in count for product in _products(part, name)]
    return [{name or str(count): count}] if count != 0 else []


def _derivation(label: str, products: list[Factors], runs: Dim, result: Dim, node: NodeCost) -> list[list[Cell]]:
    """Lines that show a count with its factors' names, then with their values, and then its result."""
    names = " + ".join(" * ".join(f"({n})" if " + " in n else n for n in product) or "1" for product in products)
    numbers = " + ".join(" * ".join(map(_factor, product.values())) or "1" for product in products)
    if products and runs != 1:
        names, numbers = f"runs * ({names})", f"{_factor(runs)} * ({numbers})"
    *working, value = dict.fromkeys(filter(None, (names, numbers if numbers != f"({result})" else "", exact(result))))
    sign = "≥" if node.uncounted and node.cost is None else "="
    lines = [*working, value + _aside(result)]
    return [["" if index else label, sign, Verbatim(line)] for index, line in enumerate(lines)]


def _factor(quantity: Quantity) -> str:
    text = exact(quantity)
    return text if isinstance(quantity, int) or _SINGLE_FACTOR.fullmatch(text) else f"({text})"


def _aside(value: Amount | None, metric: str = "macs") -> str:
    """The rounded figure in brackets, where the exact one is hard to take in."""
    is_long = isinstance(value, float) or (isinstance(value, int) and value >= 10_000)
    return f"  ({human(value, metric)})" if is_long else ""


def _other_metrics(costs: Costs, node: NodeCost) -> list[list[Cell]]:
    """The metrics that have no arithmetic to show."""

    def figure(metric: Metric) -> Verbatim:
        value, unit = node.amount(metric.name), " bytes" if metric.unit == "bytes" else ""
        return Verbatim("unknown" if value is None else f"{exact(value)}{unit}{_aside(value, metric.name)}")

    others = (metric for metric in costs.metrics("details") if metric.name not in ("macs", "flops"))
    return [[metric.node_label, "=", figure(metric)] for metric in others]


def _bodies(costs: Costs, node: NodeCost) -> list[Block]:
    """The nodes in an If or a Loop carry their own costs, so they are summed here."""
    body_of: dict[str, str] = {}
    members: dict[str, list[NodeCost]] = {}
    for inner in costs.nodes:
        body = inner.body if inner.parent == node.path else body_of.get(inner.parent)
        if inner.parent and body is not None:
            body_of[inner.path] = body
            members.setdefault(body, []).append(inner)
    rows: list[list[Cell]] = []
    for body, nodes in members.items():
        group = Group.of(nodes)
        bound = at_least(group.uncounted > 0)
        rows += [
            [
                Name(body),
                f"{counted(group.count, 'node')}, such as {max(nodes, key=lambda n: bool(n.macs)).path!r}",
            ],
            [Name("runs", 1), Verbatim(exact(nodes[0].runs))],
            [Name("MACs", 1), Verbatim(bound + exact(group.macs))],
            [Name("FLOPs", 1), Verbatim(bound + exact(group.flops))],
        ]
    return (
        [Paragraph("The nodes in its bodies carry their own costs, with all their runs:"), facts(rows)] if rows else []
    )


def _origin_of_unknown(costs: Costs, node: NodeCost) -> list[Block]:
    reason = node.uncounted or next(filter(None, (costs.tensors[name].why_unknown for name in node.outputs)), "")
    if not reason:
        return []
    what = "It is uncounted" if node.uncounted else "Its own cost is known, but not the size of its output"
    blocks: list[Block] = [Paragraph(f"{what}: {reason.rstrip('.')}.", "warning")]
    chain = _chain(costs, node, reason)
    if len(chain) > 2 * _CHAIN_ENDS + 1:
        skipped = Name(f"({len(chain) - 2 * _CHAIN_ENDS:,} more)", is_minor=True)
        chain[_CHAIN_ENDS:-_CHAIN_ENDS] = [[skipped, "", ""]]
    columns = [Column("Back to the cause", "name"), Column("Operator", "word"), Column("Gives", "wrapped")]
    return [*blocks, Table(columns, chain)] if chain else blocks


def _chain(costs: Costs, node: NodeCost, reason: str) -> list[list[Cell]]:
    """The nodes that lead back to the cause. From a body's input, the chain goes on at the body's If or Loop."""
    producers = {name: each for each in costs.nodes for name in each.outputs}
    by_path = {each.path: each for each in costs.nodes}
    rows: list[list[Cell]] = []
    while name := next((name for name in node.inputs if costs.tensors[name].why_unknown == reason), None):
        source = producers.get(name) or (None if name in costs.inputs else by_path.get(node.parent))
        gives = notes.type_of(costs.tensors[name])
        rows.append([Name(name), "(input)", gives] if source is None else [Name(source.path), source.op, gives])
        if source is None:
            break
        node = source
    return rows
