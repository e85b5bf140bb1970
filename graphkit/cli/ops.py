"""`ops`."""

from pathlib import Path
from typing import Annotated

import typer

from graphkit.cli.common import Reading, tell
from graphkit.cli.output import Format, show, show_blocks
from graphkit.errors import UsageError


def ops(
    reading: Reading,
    model: Annotated[Path | None, typer.Argument(help="Without one, all known operators.", readable=False)] = None,
    declare: Annotated[bool, typer.Option("--declare", help="Print only the declarations, to save as a file.")] = False,
) -> None:
    """List operators with what is known of each, and print declarations to edit for the unknown ones."""
    from graphkit.analysis.inputs.fix import fix_inputs
    from graphkit.formats.op_files import load_operators
    from graphkit.formats.op_files.template import declarations
    from graphkit.runtime.observe import costs_of
    from graphkit.views.text.blocks import Paragraph
    from graphkit.views.text.operators import Inventory, catalogue

    if model is None:
        if declare:
            raise UsageError("--declare needs a model, as in: graphkit ops model.onnx --declare > my_ops.yaml")
        show_blocks(catalogue(load_operators(reading.ops or ())), Format.table)
        return
    graph = reading.load(model)
    fix_inputs(graph)
    inventory = Inventory(graph)
    unknown = inventory.unknown
    if not declare:
        advice = (
            "To count the unknown operators, save the lines below, check the shapes, fill in `macs`, and give the "
            "file with --ops. For a known operator under a new name, `same_as: NAME` after `op` and `domain` is "
            "enough. With --declare, only these lines are printed."
        )
        show_blocks([*inventory.blocks(), Paragraph(advice)] if unknown else inventory.blocks(), Format.table)
    if unknown:
        show(declarations(unknown) if declare else f"\n{declarations(unknown)}")
    elif declare:
        show("ops: []")
        tell(f"every operator in {model} is known")
    if reading.strict:
        reading.enforce_strict(costs_of(graph))
