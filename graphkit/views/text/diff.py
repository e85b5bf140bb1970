"""What `graphkit diff` says about two models, as blocks, JSON or CSV."""

from __future__ import annotations

from typing import Any

from graphkit.analysis.cost.result import FORMAT, Costs, Quantity
from graphkit.symbolic import Dim
from graphkit.views.changes import METRICS, Change, Changes, Comparison, summed
from graphkit.views.data.csv import Field, csv_text
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Formula, Name, Paragraph, Table, facts
from graphkit.views.text.rows import level_of
from graphkit.views.text.summary import LEFT_OUT, LONG_FORMULA, rounded, status_line
from graphkit.views.units import TITLES, Estimator, exact, shown_totals

_USUAL_ROWS = 15


def diff_blocks(comparison: Comparison, depth: int | None = None, top: int | None = None) -> list[Block]:
    a, b = comparison.a, comparison.b
    estimate = Estimator(a, b)
    blocks: list[Block] = [facts([["A", status_line(a)], ["B", status_line(b)]])]
    blocks += _totals(comparison, estimate)
    modules = _changed(comparison.by_module)
    if depth is None and top is None:
        levels = sorted(map(level_of, modules))
        depth = max(levels[_USUAL_ROWS] - 1, levels[0]) if len(levels) > _USUAL_ROWS else None
        top = _USUAL_ROWS
    modules = {name: changes for name, changes in modules.items() if depth is None or level_of(name) <= depth}
    blocks += _groups("Operator", _changed(comparison.by_op), estimate, top or 0)
    nameless = [side for side, costs in zip("AB", (a, b), strict=True) if not any(n.scopes for n in costs.nodes)]
    if modules and nameless:
        blocks.append(Paragraph(f"Nothing in {nameless[0]} names a module, so modules are not compared.", "note"))
    else:
        blocks += _groups("Module", modules, estimate, top or 0)
    blocks += notes.estimate_blocks(estimate)
    if any(not isinstance(side, int) for change in comparison.totals.values() for side in change[:2]):
        blocks.append(
            Paragraph("Symbols are matched by name. For numbers, add --dim NAME=N or --inputs FILE.npz.", "note")
        )
    return blocks + notes.incomplete_blocks(a, "The count of A") + notes.incomplete_blocks(b, "The count of B")


def _totals(comparison: Comparison, estimate: Estimator) -> list[Block]:
    changes = {name: comparison.totals[name] for name in shown_totals(comparison.a, comparison.b)}
    rows: list[list[Cell]] = [
        [
            TITLES[name],
            "at least " * change.a_is_short + rounded(change.a, name, estimate),
            "at least " * change.b_is_short + rounded(change.b, name, estimate),
            _signed(change, name, estimate),
            _relative(change, estimate),
        ]
        for name, change in changes.items()
    ]
    table = Table([Column("Total", "name"), *map(Column, ("A", "B", "Change", ""))], rows)
    differences: list[list[Cell]] = [
        [TITLES[name], _exactly(difference)] for name, change in changes.items() if (difference := change.difference)
    ]
    if differences:
        return [table, Table([Column("Total", "name"), Column("Exact change", "wrapped")], differences)]
    is_same = all(change.difference == 0 for change in changes.values())
    return [table, Paragraph("The totals are the same.")] if is_same else [table]


def _signed(change: Change, metric: str, estimate: Estimator) -> str:
    """With one side short the change is known from one side only, and with both, not at all."""
    if change.a_is_short and change.b_is_short:
        return "?"
    part = change.known_part
    number = estimate(part)
    text = "0" if part == 0 else f"{'+' * (number > 0)}{rounded(number, metric, estimate)}"
    return "≤ " * change.a_is_short + "≥ " * change.b_is_short + "≈ " * (not isinstance(part, int)) + text


def _relative(change: Change, estimate: Estimator) -> str:
    number, base = estimate(change.difference), estimate(change.a)
    return f"{number / base:+,.1%}" if number and base > 0 else ""


def _changed(groups: dict[str, Changes]) -> dict[str, Changes]:
    """Or that may have: with uncounted nodes there is no telling."""
    return {name: row for name, row in groups.items() if name and any(each.difference != 0 for each in row.values())}


def _exactly(difference: Dim) -> Cell:
    text = f"{difference:+,}" if isinstance(difference, int) else str(difference)
    return Formula(text) if len(text) <= LONG_FORMULA else LEFT_OUT


def _groups(heading: str, groups: dict[str, Changes], estimate: Estimator, top: int) -> list[Block]:
    """The largest changes first, so a module comes before those within it."""
    if not groups:
        return []
    counts = ["count"] if heading == "Operator" else []

    def size(name: str) -> list[int]:
        return [abs(estimate(groups[name][metric].known_part)) for metric in (*METRICS, *counts)]

    def figures(changes: Changes) -> list[Cell]:
        nodes = [f"{exact(changes[count].a)} -> {exact(changes[count].b)}" for count in counts]
        return [*nodes, *(_signed(changes[metric], metric, estimate) for metric in METRICS)]

    names = sorted(groups, key=size, reverse=True)
    rows: list[list[Cell]] = [[Name(name), *figures(groups[name])] for name in names[: top or None]]
    titles = [*("Nodes" for _ in counts), "MACs", "FLOPs", "Params"]
    if rest := [groups[name] for name in names[len(rows) :]]:
        sums = figures(summed(rest)) if counts else [""] * len(titles)  # modules overlap, so they have no sum
        rows.append([Name(f"({len(rest):,} more)", is_minor=True), *sums])
    return [Table([Column(heading, "name"), *map(Column, titles)], rows)]


def diff_to_dict(comparison: Comparison) -> dict[str, Any]:
    def plain(quantity: Quantity) -> int | str | None:
        return quantity if isinstance(quantity, int | None) else str(quantity)

    def side(costs: Costs) -> dict[str, Any]:
        uncounted = [{"node": node.path, "op": node.op, "reason": node.uncounted} for node in costs.uncounted]
        return {"name": costs.name, "status": costs.status, "uncounted": uncounted}

    def entries(changes: Changes) -> dict[str, Any]:
        return {
            metric: {"a": plain(change.a), "b": plain(change.b), "change": plain(change.difference)}
            for metric, change in changes.items()
        }

    return {
        "format": FORMAT,
        "a": side(comparison.a),
        "b": side(comparison.b),
        "totals": entries(comparison.totals),
        "by_op": {name: entries(changes) for name, changes in comparison.by_op.items()},
        "by_module": {name: entries(changes) for name, changes in comparison.by_module.items()},
    }


def diff_to_csv(comparison: Comparison) -> str:
    """One line for each metric of the totals, of each operator and of each module."""
    rows: list[list[Field]] = [["by", "name", "metric", "a", "b", "change"]]
    for by, groups in (("total", {"": comparison.totals}), ("op", comparison.by_op), ("module", comparison.by_module)):
        for name, changes in groups.items():
            rows += [[by, name, metric, each.a, each.b, each.difference] for metric, each in changes.items()]
    return csv_text(rows)
