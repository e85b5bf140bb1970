"""What `graphkit cost` says about a model: totals, rows with shares, and notes."""

from __future__ import annotations

from functools import cached_property

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.quantized import with_weights_at_users
from graphkit.analysis.cost.result import Amount, Costs, Group, one_of
from graphkit.analysis.cost.roofline import Machine, Roofline, has_numbers
from graphkit.analysis.cost.timing import Timing
from graphkit.errors import counted
from graphkit.pause import collector_paused
from graphkit.symbolic import Expr
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Share, Table, Verbatim, facts
from graphkit.views.text.rows import HEADINGS, By, ModuleTree, Row, Selection, node_rows, op_rows
from graphkit.views.text.timing import OVERHEAD_ROW, achieved, timing_blocks
from graphkit.views.text.training import training_blocks
from graphkit.views.units import at_least, duration, exact, human, is_bytes, scaled, shown_totals

_OVERVIEW_ROWS: dict[By, int] = {"op": 6, "module": 16}
_ROWS: dict[By, int] = {"op": 0, "module": 40, "node": 20}
_MOST_INPUTS = 3
_LONG_NUMBER, LONG_FORMULA = 36, 200  # characters
LEFT_OUT = "a long formula; the JSON report has it"


@collector_paused()
def summarize(costs: Costs, selection: Selection | None = None, machine: Machine | None = None) -> list[Block]:
    selection, breakdown = selection or Selection(), Breakdown(with_weights_at_users(costs), machine)
    blocks: list[Block] = [Paragraph(status_line(costs), "title")]
    blocks += input_blocks(costs)
    blocks += _totals(costs, breakdown.estimate)
    blocks += training_blocks(costs)
    blocks += breakdown.roofline_blocks()
    if selection.by is None:
        tables = [breakdown.table(by, selection, rows) for by, rows in _OVERVIEW_ROWS.items()]
    else:
        tables = [breakdown.table(selection.by, selection, _ROWS[selection.by])]
    blocks += [table for table in tables if table.rows]
    if selection.by == "module" and not tables[0].rows:
        blocks.append(Paragraph("Nothing in this model names a module. Try --by op or --by node.", "note"))
    blocks += timing_blocks(costs)
    blocks += notes.qdq_blocks(costs, has_moved_weights=breakdown.costs is not costs)
    blocks += notes.estimate_blocks(breakdown.estimate)
    blocks += notes.symbol_blocks(costs, notes.symbols_in_totals(costs), breakdown.estimate)
    return blocks + notes.solved_blocks(costs) + notes.incomplete_blocks(costs)


def status_line(costs: Costs) -> str:
    return f"{costs.name or 'model'}: {counted(len(costs.nodes), 'node')}, {costs.status}"


def input_blocks(costs: Costs) -> list[Block]:
    described = [f"{name}: {notes.type_of(costs.tensors[name])}" for name in costs.inputs if name in costs.tensors]
    if len(described) > _MOST_INPUTS + 1:
        described[_MOST_INPUTS:] = [f"and {len(described) - _MOST_INPUTS:,} more"]
    label = "Inputs" if len(described) > 1 else "Input"
    rows = [["" if index else label, text] for index, text in enumerate(described)]
    return [facts(rows)] if rows else []


def rounded(amount: Amount | None, metric: str, estimate: Estimator) -> str:
    """Three digits. For a formula they are an estimate, and are marked as one."""
    return f"≈{human(estimate(amount), metric)}" if isinstance(amount, Expr) else human(amount, metric)


def total_cells(costs: Costs, name: str, estimate: Estimator) -> tuple[str, Verbatim]:
    """A total, rounded and in full. A long formula for bytes is left out, since a peak's can run to pages."""
    total = costs.totals[name]
    figure, text = at_least(costs.is_lower_bound(name)) + rounded(total, name, estimate), exact(total)
    is_left_out = is_bytes(name) and isinstance(total, Expr) and len(text) > LONG_FORMULA
    return figure, Verbatim(LEFT_OUT if is_left_out else text)


def _totals(costs: Costs, estimate: Estimator) -> list[Block]:
    """A long formula follows the table, so that the totals can still be seen at a glance."""
    rows: list[list[Cell]] = []
    long_ones: list[list[Cell]] = []
    for metric in shown_totals(costs):
        figure, formula = total_cells(costs, metric.name, estimate)
        if len(formula.text) > LONG_FORMULA:
            long_ones.append([metric.label, formula])
        rows.append([metric.label, figure, "see below" if len(formula.text) > LONG_FORMULA else formula])
    are_numbers = all(not isinstance(each, Expr) and len(exact(each)) < _LONG_NUMBER for each in costs.totals.values())
    columns = [Column("Total", "name"), Column("Rounded"), Column("In full", "number" if are_numbers else "wrapped")]
    return [Table(columns, rows), *([facts(long_ones)] if long_ones else [])]


class Breakdown:
    """Tables of rows, ranked by the roofline if there is a machine, else by measured time, by MACs or by FLOPs."""

    def __init__(self, costs: Costs, machine: Machine | None = None) -> None:
        self.costs, self.estimate = costs, Estimator(costs)
        self.roofline = Roofline(costs, machine, self.estimate) if machine else None
        self.metric = "seconds" if costs.timing else "macs" if costs.totals["macs"] != 0 else "flops"
        # The columns about time take the place of MACs and parameters.
        is_timed = machine or costs.timing
        self.columns = [each for each in costs.metrics("rows") if not is_timed or each.added_by or each.name == "flops"]
        if costs.training:  # There is room for only one measure of work in each direction.
            left_out = ("flops", "backward_flops") if self.metric == "macs" and not is_timed else ("backward_macs",)
            self.columns = [each for each in self.columns if each.name not in left_out]

    @cached_property
    def _ops(self) -> dict[str, str]:
        return {node.path: node.op for node in self.costs.nodes}

    def weight(self, row: Row) -> tuple[int, ...]:
        group = row.group
        counts = (group.amount(self.metric), group.uncounted, group.flops, group.params, group.traffic_bytes)
        weights = tuple(map(self.estimate, counts))
        return (self.roofline.ticks(row.nodes), *weights) if self.roofline else weights

    def rows(self, by: By, selection: Selection, default_top: int = 0) -> list[Row]:
        """`default_top` is how many rows to show if the selection does not say; 0 is all."""
        top = default_top if selection.top is None else selection.top
        if by != "module":
            count = len({node.op for node in self.costs.nodes}) if by == "op" else len(self.costs.nodes)
            is_one_over = selection.top is None and count == top + 1
            return (op_rows if by == "op" else node_rows)(self.costs, self.weight, 0 if is_one_over else top)
        tree = ModuleTree(self.costs, self.weight, each=selection.each)
        if selection.depth is not None:
            return tree.select(selection.depth, selection.top or 0)
        return tree.select(tree.readable_depth(top) if top else None, top, may_exceed=selection.top is None)

    def table(self, by: By, selection: Selection, default_top: int) -> Table:
        whole = (
            self.roofline.ticks(self.costs.nodes) if self.roofline else self.estimate(self.costs.totals[self.metric])
        )
        shown = self.rows(by, selection, default_top)
        detail = {"op": [Column("Nodes")], "module": [], "node": [Column("Operator", "word")]}[by]
        titles = [
            *(metric.heading for metric in self.columns),
            *(("FLOP/s",) if self.costs.timing else ()),
            *(("FLOP/B", "Time ≥") if self.roofline else ()),
        ]
        share = Column(f"Share of {'time' if self.roofline else METRICS[self.metric].noun}", "share")
        rows = [[row.name, *self._detail(by, row), *self._figures(row), self._share(row, whole)] for row in shown]
        if any(row.times > 1 for row in shown):
            metric = self.metric if METRICS[self.metric] in self.columns else "flops"
            titles.append(f"{METRICS[metric].heading} each")
            if self.costs.timing:  # A longer title would push the table past 80 columns.
                share = Column("Share of time", "share")
            for cells, row in zip(rows, shown, strict=True):
                cells.insert(-1, self._count(row.group, metric, row.times) if row.times > 1 else "")
        if rows and self.costs.timing:
            rows.append(self._overhead(self.costs.timing, len(detail), len(titles), whole))
        return Table([Column(HEADINGS[by], "name"), *detail, *map(Column, titles), share], rows)

    def _overhead(self, timing: Timing, details: int, figures: int, whole: int) -> list[Cell]:
        """The row for the time that is on no node."""
        seconds, cells = timing.layout_seconds + timing.unplaced_seconds, [""] * (details + figures)
        cells[details + self.columns.index(METRICS["seconds"])] = human(seconds)
        return [
            Name(OVERHEAD_ROW, is_minor=True),
            *cells,
            "" if self.roofline else Share(self.estimate(seconds), whole),
        ]

    def _share(self, row: Row, whole: int) -> Cell:
        part = self.weight(row)[0]
        return "?" if row.group.uncounted and not part else Share(part, whole)

    def _detail(self, by: By, row: Row) -> list[Cell]:
        op = "" if by != "node" or row.name.is_minor else row.nodes[0].op
        if op and self.costs.timing and (others := self.costs.timing.sharing_with(row.nodes[0].path)):
            op += f" + {self._ops[others[0]]}" if len(others) == 1 else f" + {len(others)} more"
        return [] if by == "module" else [f"{row.group.count:,}" if by == "op" else op]

    def _figures(self, row: Row) -> list[Cell]:
        group = row.group
        counts: list[Cell] = [self._count(group, metric.name) for metric in self.columns]
        if self.costs.timing:
            counts.append(achieved(group.flops, group.amount("seconds")))
        if self.roofline is None:
            return counts
        mark = "" if has_numbers(row.nodes) else "≈"
        time = duration(self.roofline.seconds(self.roofline.ticks(row.nodes)))
        return [*counts, self._intensity(group.flops, group.traffic_bytes, mark), mark + time]

    def _count(self, group: Group, metric: str, times: int = 1) -> str:
        """A lower bound is marked, and a lower bound of zero is shown as unknown. `times` gives one of so many."""
        amount = one_of(group.amount(metric), times)
        if not group.is_lower_bound(metric):
            return rounded(amount, metric, self.estimate)
        return "?" if amount == 0 else f"≥{rounded(amount, metric, self.estimate)}"

    def _intensity(self, flops: Amount, traffic: Amount, mark: str) -> str:
        intensity = self.roofline.intensity(flops, traffic) if self.roofline else None
        return "-" if intensity is None else f"{mark}{intensity:,.{2 if intensity < 10 else 1}f}"

    def roofline_blocks(self) -> list[Block]:
        roofline, costs = self.roofline, self.costs
        if roofline is None:
            return []
        flops, traffic = costs.totals["flops"], costs.totals["traffic_bytes"]
        mark = "" if has_numbers(costs.nodes) else "≈"
        basis = ", of what is counted" if costs.status == "incomplete" else ""
        bounded = "the forward pass" if costs.training else "time"
        peak_flops, bandwidth, device = roofline.machine
        rates = device.rates_in_words(roofline.rates) if device else []
        rates += [scaled(rate, unit) for rate, unit in ((peak_flops, "FLOP/s"), (bandwidth, "B/s")) if rate]
        machine = (f"on {device.name}, at " if device else "at ") + " and ".join(rates)
        alone = (
            ("arithmetic", roofline.compute_ticks, peak_flops or device),
            ("traffic", roofline.memory_ticks, bandwidth),
        )
        rows: list[list[Cell]] = [
            ["Arithmetic intensity", f"{self._intensity(flops, traffic, mark)} FLOP/B{basis}"],
            [f"Lower bound on {bounded}", f"{mark}{duration(roofline.seconds(roofline.ticks(costs.nodes)))} {machine}"],
        ]
        for what, ticks, has_rate in alone:
            if has_rate:
                rows.append([Name(f"{what} alone", 1), mark + duration(roofline.seconds(ticks))])
        caveat = (
            "This roofline is a bound, not a prediction: each node takes the longer of its arithmetic and its traffic. "
            "Fusion and caches can lower the traffic."
        )
        if costs.training:
            caveat += " It covers the forward pass alone, and so do the times and FLOP/B in the tables."
        return [facts(rows), Paragraph(caveat, "note")]
