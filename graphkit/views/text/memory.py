"""What `graphkit memory` says: the peak with the tensors alive there, and the plan's fullest moment."""

from collections.abc import Sequence

from graphkit.analysis.cost.result import Costs
from graphkit.errors import counted
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Share, Table
from graphkit.views.text.summary import input_blocks, status_line
from graphkit.views.units import exact, human

_ROWS = 8


def plan_blocks(costs: Costs, top: int | None = None) -> list[Block]:
    """`top` is how many tensors and buffers to list; 0 is all."""
    plan, top = costs.plan(), _ROWS if top is None else top
    totals = {
        "Arena": plan.arena_bytes,
        "Its lower bound": plan.lower_bound_bytes,
        "Peak activations": int(costs.totals["peak_activation_bytes"]),
        "Weights": int(costs.totals["weight_bytes"]),
    }
    rows = [[label, _rounded(size), exact(size)] for label, size in totals.items()]
    blocks: list[Block] = [Paragraph(status_line(costs), "title"), *input_blocks(costs)]
    blocks.append(Table([Column("Total", "name"), Column("Rounded"), Column("In full")], rows))
    if costs.nodes:
        blocks += [*_peak_blocks(costs, top), *_arena_blocks(costs, top)]
    return [*blocks, *plan_notes(costs), *notes.solved_blocks(costs), *notes.incomplete_blocks(costs)]


def _peak_blocks(costs: Costs, top: int) -> list[Block]:
    peak = costs.plan().peak
    entries = [(name, [notes.type_of(costs.tensors[name])], size) for name, size in peak.tensors.items()]
    if peak.inner_bytes:
        entries.append(("(within the node)", [""], peak.inner_bytes))
    return [
        Paragraph(f"With nothing reused in place, the peak is at {_node(costs, peak.position)}:"),
        _table([Column("Tensor", "name"), Column("Type", "word")], entries, top),
    ]


def _arena_blocks(costs: Costs, top: int) -> list[Block]:
    plan = costs.plan()
    entries = []
    for each in plan.buffers:
        if each.first <= plan.fullest <= each.last:
            more = f" +{len(each.tensors) - 1}" if len(each.tensors) > 1 else ""
            name = each.tensors[0] + more if each.tensors else "(within the node)"
            entries.append((name, [f"{each.first}-{each.last}", f"{each.offset:,}"], each.bytes))
    return [
        Paragraph(
            f"The arena holds {counted(len(plan.buffers), 'buffer')}, and is fullest at {_node(costs, plan.fullest)}:"
        ),
        _table([Column("Buffer", "name"), Column("Nodes"), Column("Offset")], entries, top),
    ]


def _table(columns: list[Column], entries: Sequence[tuple[str, list[str], int]], top: int) -> Table:
    entries, whole = sorted(entries, key=lambda entry: -entry[2]), sum(size for _, _, size in entries)
    shown, rest = (entries[:top], entries[top:]) if top and len(entries) > top + 1 else (entries, [])
    rows: list[list[Cell]] = [[Name(name), *cells, _rounded(size), Share(size, whole)] for name, cells, size in shown]
    if rest:
        size, blanks = sum(size for _, _, size in rest), [""] * (len(columns) - 1)
        rows.append([Name(f"({len(rest):,} more)", is_minor=True), *blanks, _rounded(size), Share(size, whole)])
    return Table([*columns, Column("Size"), Column("Share", "share")], rows)


def plan_notes(costs: Costs) -> list[Block]:
    plan = costs.plan()
    texts = [f"Offsets are multiples of {plan.alignment}. Weights and the kernels' own scratch space come on top."]
    if plan.integer_groups:
        groups = counted(plan.integer_groups, "QDQ group")
        texts.append(f"The plan runs {groups} in integers. The peak activations count their float tensors too.")
    if plan.is_observed:
        texts.append("Sizes that depend on data are those of the given inputs, and other inputs may need more.")
    return [Paragraph(" ".join(texts), "note")]


def _node(costs: Costs, position: int) -> str:
    node = costs.main_nodes[position]
    return f"node {position}, {node.op} {node.path!r}"


def _rounded(size: int) -> str:
    return human(size, "arena_bytes")
