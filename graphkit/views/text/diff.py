"""What `graphkit diff` says about two models."""

from __future__ import annotations

from graphkit.analysis.cost.comparison import Change, Changes, Comparison, summed
from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.metrics import METRICS, Metric
from graphkit.analysis.cost.result import Amount
from graphkit.symbolic import Expr
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table, Verbatim, facts
from graphkit.views.text.rows import level_of
from graphkit.views.text.summary import LEFT_OUT, LONG_FORMULA, rounded, status_line
from graphkit.views.text.timing import how_measured
from graphkit.views.units import at_least, exact, shown_totals

_USUAL_ROWS = 15


def diff_blocks(comparison: Comparison, depth: int | None = None, top: int | None = None) -> list[Block]:
    a, b = comparison.a, comparison.b
    estimate, metrics = Estimator(a, b), comparison.metrics("rows")
    blocks: list[Block] = [facts([["A", status_line(a)], ["B", status_line(b)]])]
    blocks += _totals(comparison, estimate)
    modules = _changed(comparison.by_module)
    if depth is None and top is None:
        levels = sorted(map(level_of, modules))
        depth = max(levels[_USUAL_ROWS] - 1, levels[0]) if len(levels) > _USUAL_ROWS else None
        top = _USUAL_ROWS
    modules = {name: changes for name, changes in modules.items() if depth is None or level_of(name) <= depth}
    blocks += _groups("Operator", _changed(comparison.by_op), metrics, estimate, top or 0)
    nameless = [side for side, costs in zip("AB", (a, b), strict=True) if not any(n.scopes for n in costs.nodes)]
    if modules and nameless:
        blocks.append(Paragraph(f"Nothing in {nameless[0]} names a module, so modules are not compared.", "note"))
    else:
        blocks += _groups("Module", modules, metrics, estimate, top or 0)
    for side, own, other in (("A", a, b), ("B", b, a)):
        if names := ", ".join(sorted(own.optional - other.optional)):
            blocks.append(Paragraph(f"Not compared, because only {side} has them: {names}.", "note"))
    timed = ((side, costs.timing) for side, costs in (("A", a), ("B", b)) if costs.timing)
    blocks += [Paragraph(f"{side}: {how_measured(timing)}", "note") for side, timing in timed]
    blocks += notes.estimate_blocks(estimate)
    if conditions := where_formulas_hold([*a.conditions, *b.conditions]):
        blocks.append(Paragraph(conditions, "note"))
    if any(isinstance(side, Expr) for change in comparison.totals.values() for side in change[:2]):
        blocks.append(
            Paragraph("Symbols are matched by name. For numbers, add --dim NAME=N or --inputs FILE.npz.", "note")
        )
    return blocks + notes.incomplete_blocks(a, "The count of A") + notes.incomplete_blocks(b, "The count of B")


def _totals(comparison: Comparison, estimate: Estimator) -> list[Block]:
    changes = {each.name: comparison.totals[each.name] for each in shown_totals(comparison.a, comparison.b)}
    rows: list[list[Cell]] = [
        [
            METRICS[name].label,
            at_least(change.a_is_bound) + rounded(change.a, name, estimate),
            at_least(change.b_is_bound) + rounded(change.b, name, estimate),
            _signed(change, name, estimate),
            _relative(change, estimate),
        ]
        for name, change in changes.items()
    ]
    table = Table([Column("Total", "name"), *map(Column, ("A", "B", "Change", ""))], rows)
    differences: list[list[Cell]] = [
        [METRICS[name].label, _exactly(difference)]
        for name, change in changes.items()
        if (difference := change.difference)
    ]
    if differences:
        return [table, Table([Column("Total", "name"), Column("Exact change", "wrapped")], differences)]
    is_same = all(change.difference == 0 for change in changes.values())
    reads_weights = "nonzero_macs" in changes or comparison.a.is_saved or comparison.b.is_saved
    unread = "" if reads_weights else " The weights' values were not read; --sparsity counts their zeros."
    return [table, Paragraph(f"The totals are the same.{unread}")] if is_same else [table]


def _signed(change: Change, metric: str, estimate: Estimator) -> str:
    """With one side incomplete the change is only a bound, and with both it is unknown."""
    if change.a_is_bound and change.b_is_bound:
        return "?"
    part = change.known_part
    number = estimate(part) if isinstance(part, Expr) else part
    text = "0" if part == 0 else ("+" if number > 0 else "") + rounded(number, metric, estimate)
    bound = "≤ " if change.a_is_bound else "≥ " if change.b_is_bound else ""
    return bound + ("≈ " if isinstance(part, Expr) else "") + text


def _relative(change: Change, estimate: Estimator) -> str:
    number, base = estimate(change.difference), estimate(change.a)
    return f"{number / base:+,.1%}" if number and base > 0 else ""


def _changed(groups: dict[str, Changes]) -> dict[str, Changes]:
    """Rows that changed, or that cannot be compared because a side is incomplete."""
    return {name: row for name, row in groups.items() if name and any(each.difference != 0 for each in row.values())}


def _exactly(difference: Amount) -> Cell:
    text = f"+{exact(difference)}" if not isinstance(difference, Expr) and difference > 0 else exact(difference)
    return Verbatim(text) if len(text) <= LONG_FORMULA else LEFT_OUT


def _groups(
    heading: str, groups: dict[str, Changes], metrics: list[Metric], estimate: Estimator, top: int
) -> list[Block]:
    """A table with the largest changes first, which usually puts a module before those within it."""
    if not groups:
        return []
    counts = ["count"] if heading == "Operator" else []
    compared = [metric.name for metric in metrics]

    def size(name: str) -> list[int]:
        return [abs(estimate(groups[name][metric].known_part)) for metric in (*compared, *counts)]

    def figures(changes: Changes) -> list[Cell]:
        nodes = [f"{exact(changes[count].a)} -> {exact(changes[count].b)}" for count in counts]
        return [*nodes, *(_signed(changes[metric], metric, estimate) for metric in compared)]

    names = sorted(groups, key=size, reverse=True)
    rows: list[list[Cell]] = [[Name(name), *figures(groups[name])] for name in names[: top or None]]
    titles = [*("Nodes" for _ in counts), *(metric.heading for metric in metrics)]
    if rest := [groups[name] for name in names[len(rows) :]]:
        sums = figures(summed(rest)) if counts else [""] * len(titles)  # modules overlap, so they have no sum
        rows.append([Name(f"({len(rest):,} more)", is_minor=True), *sums])
    return [Table([Column(heading, "name"), *map(Column, titles)], rows)]
