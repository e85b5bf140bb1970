"""What `graphkit compare` says about two models."""

from graphkit.errors import counted
from graphkit.runtime.verify.compare import Findings, OutputError
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table, facts

_MOST_ROWS = 12
_MOST_ITEMS = 6


def agreement_blocks(findings: Findings) -> list[Block]:
    inputs = findings.inputs if findings.runs == 1 else f"{findings.inputs}, the worst of {findings.runs:,} runs"
    blocks: list[Block] = [facts([["A", findings.a], ["B", findings.b], ["On", inputs]]), _outputs(findings)]
    wrong = {name: error for name, error in findings.outputs.items() if not error.agrees}
    reason = f", which follows {findings.tolerance_from}" if findings.tolerance_from else ""
    if wrong:
        share = f"{len(wrong):,} of {counted(len(findings.outputs), 'output')}"
        blocks.append(Paragraph(f"The models differ: {share} past the tolerance{reason}.", "warning"))
    else:
        blocks.append(Paragraph(f"The models agree within the tolerance{reason}."))
    problems = [f"{name!r} {error.problem}." for name, error in wrong.items() if error.problem]
    blocks += (Paragraph(problem, is_item=True) for problem in problems[:_MOST_ITEMS])
    blocks += _drift(findings)
    blocks += (Paragraph(note, "note") for note in findings.notes)
    if findings.unchecked:
        blocks.append(Paragraph("Not checked:", "warning"))
        blocks += (Paragraph(gap, is_item=True) for gap in findings.unchecked[:_MOST_ITEMS])
        if len(findings.unchecked) > _MOST_ITEMS:
            blocks.append(Paragraph(f"{len(findings.unchecked) - _MOST_ITEMS:,} more, in --format json", is_item=True))
    return blocks


def _outputs(findings: Findings) -> Table:
    def cells(error: OutputError) -> list[Cell]:
        figures = [f"{error.relative_error:.3g}", f"{error.max_error:.3g}", f"{error.cosine:.6f}"]
        return [*figures, f"{error.tolerance:g}", "" if error.agrees else "differs"]

    outputs = list(findings.outputs.items())
    if len(outputs) > _MOST_ROWS:
        outputs.sort(key=lambda item: (item[1].agrees, -item[1].relative_error))
    rows: list[list[Cell]] = [[Name(name), *cells(error)] for name, error in outputs[:_MOST_ROWS]]
    if len(outputs) > _MOST_ROWS:
        rows.append([Name(f"({len(outputs) - _MOST_ROWS:,} more)", is_minor=True), *[""] * 5])
    titles = ("Relative error", "Max error", "Cosine", "Tolerance")
    return Table([Column("Output", "name"), *map(Column, titles), Column("", "word")], rows)


def _drift(findings: Findings) -> list[Block]:
    drift = findings.first_drift
    if drift is None:
        shared = counted(findings.tensors_compared, "tensor")
        return [Paragraph(f"No drift in the {shared} that both compute.", "note")] if findings.tensors_compared else []
    rows: list[list[Cell]] = [["First drift", drift.tensor], ["Node", f"{drift.node} ({drift.op})"]]
    rows += [["Module", drift.module]] if drift.module else []
    return [facts([*rows, ["Relative error", f"{drift.relative_error:.3g}"]])]
