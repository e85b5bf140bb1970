"""What `graphkit ops` says: which rules exist for every known operator, or for those of one model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import defs

from graphkit.analysis.cost.node_work import Findings, Work, work_of
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Graph, Node
from graphkit.ir.value import is_unknown
from graphkit.ops import Composite, Operator, find, schema
from graphkit.ops.advice import qualified
from graphkit.ops.registry import Table as OperatorTable
from graphkit.ops.registry import known_operators
from graphkit.ops.standard.stable import has_stable_decomposition
from graphkit.passes.decompose import decomposition_of
from graphkit.views.text.blocks import Block, Column, Paragraph, Table

_FACTS = [Column(title, "word") for title in ("From", "Shapes", "Cost", "Decomposes")]
_IF_NAMED = "if named"


def catalogue(own: OperatorTable) -> list[Block]:
    """The user's operators, the packs' and the standard ones."""
    operators: dict[tuple[str | None, str], Operator | None] = {
        (each.domain, each.name): None for each in defs.get_all_schemas()
    }
    operators |= known_operators() | own
    rows = []
    for (domain, name), operator in operators.items():
        is_standard = (domain, name) not in own and schema.is_standard(domain or "", name) and domain is not None
        latest = defs.get_schema(name, domain or "") if is_standard else None
        has_body = latest is not None and (latest.has_function or latest.has_context_dependent_function)  # type: ignore[attr-defined]
        has_cost = has_body if operator is None else isinstance(operator, Composite) or _has_rule(operator, "cost")
        has_shapes = is_standard or _has_rule(operator, "shape") or _has_rule(operator, "infer")
        decomposes = _yes(_has_rule(operator, "decompose"))
        if is_standard:
            decomposes = _IF_NAMED if has_body or has_stable_decomposition(name) else "-"
        source = "--ops" if (domain, name) in own else "ONNX" if is_standard else _pack_of(operator, domain)
        rows.append([qualified(domain, name), source, _yes(has_shapes), _yes(has_cost), decomposes])
    rows.sort(key=lambda row: (row[1] != "--ops", row[1] == "ONNX", row[1], row[0]))
    note = (
        "A plugin without a domain matches any. Some variants have no exact decomposition: `graphkit ops MODEL` tells."
    )
    return [Table([Column("Operator", "name"), *_FACTS], rows), Paragraph(note, "note")]


def _has_rule(operator: Operator | None, method: str) -> bool:
    if operator is None or method in operator.lacks:
        return False
    return getattr(type(operator), method) is not getattr(Operator, method)


def _pack_of(operator: Operator | None, domain: str | None) -> str:
    if domain == "aten":
        return domain
    path = type(operator).__module__.removeprefix("graphkit._opsets.")
    return "ONNX" if path.startswith("graphkit.ops") else path.partition(".")[0]


def _yes(condition: bool) -> str:
    return "yes" if condition else "no"


class Inventory:
    """A model's nodes by operator, with those inside its own functions, counted once for each call."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.findings: Findings = infer(graph, for_costs=True).findings
        self.works: dict[Node, Work] = {}
        self.groups: dict[tuple[str, str], list[Node]] = {}
        pending = [graph]
        while pending:
            body = pending.pop()
            self.works |= work_of(body, self.findings)
            for node in body.walk():
                self.groups.setdefault((node.domain, node.op), []).append(node)
                if node in self.findings.expansions and graph.model.function_of(node) is not None:
                    pending.append(self.findings.expansions[node])

    @property
    def unknown(self) -> list[list[Node]]:
        return [nodes for nodes in self.groups.values() if find(nodes[0]) is None and nodes[0].domain != "aten"]

    def blocks(self) -> list[Block]:
        rows, notes = [], []
        for (domain, name), nodes in sorted(self.groups.items(), key=lambda group: (-len(group[1]), group[0])):
            title, operator = qualified(domain, name), find(nodes[0])
            source = self._source(nodes[0], operator)
            if operator is None:
                rows.append([title, f"{len(nodes):,}", source, "no", "no", "no"])
                continue
            gaps = [self.works[node].reason for node in nodes if not self.works[node].is_counted]
            refusals = [] if source in ("ONNX", "aten") else list(_refusals(nodes))
            decomposes = _share(len(refusals), nodes)
            if source in ("ONNX", "aten"):
                decomposes = (
                    _IF_NAMED if schema.has_function_body(nodes[0]) or has_stable_decomposition(nodes[0].op) else "-"
                )
            shapeless = sum(not _has_shapes(node) for node in nodes)
            rows.append(
                [title, f"{len(nodes):,}", source, _share(shapeless, nodes), _share(len(gaps), nodes), decomposes]
            )
            is_cause = not any(value.why_unknown for node in nodes for value in node.inputs)
            notes += [f"{title} is uncounted: {gap}" for gap in gaps[:1] if is_cause]
            notes += [f"{title} is kept by `decompose`: {refusal}" for refusal in refusals[:1]]
        table = Table([Column("Operator", "name"), Column("Nodes"), *_FACTS], rows)
        blocks: list[Block] = [table, *([Paragraph("Notes", "title")] if notes else [])]
        return blocks + [Paragraph(note, is_item=True) for note in notes]

    def _source(self, node: Node, operator: Operator | None) -> str:
        if operator is None:
            return "unknown"
        if node.domain == "aten":  # the reader keeps some of them beside the user's own
            return "aten"
        if operator in self.graph.model.operators.values():
            return "--ops"
        if self.graph.model.function_of(node) is not None:
            return "function"
        return "ONNX" if schema.is_standard(node.domain, node.op) else _pack_of(operator, node.domain)


def _has_shapes(node: Node) -> bool:
    tensors = [value for value in node.outputs if value and value.items is None]
    return all(value.dims is not None and not any(map(is_unknown, value.dims)) for value in tensors)


def _refusals(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        try:
            decomposition_of(node)
        except (Unknown, Unsupported) as refusal:
            yield str(refusal)


def _share(lacking: int, nodes: Sequence[Node]) -> str:
    return _yes(not lacking) if lacking in (0, len(nodes)) else f"{len(nodes) - lacking} of {len(nodes)}"
