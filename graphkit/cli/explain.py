"""The command `graphkit explain`."""

from typing import Annotated

import typer

from graphkit.cli.common import Adding, ModelArgument, Reading
from graphkit.cli.output import show_blocks
from graphkit.cli.progress import progress


def explain(
    model: ModelArgument,
    node: Annotated[str, typer.Argument(help="A node's path or name, or the name of one of its outputs.")],
    reading: Reading,
    adding: Adding,
) -> None:
    """Show how one node is counted, or why it is not."""
    from graphkit.views.text import explain as view

    with progress(f"costing {model.name}"):
        costs = reading.costs(model, adding.extras())
    show_blocks(view.explain(costs, view.find_node(costs, node)))
    reading.enforce_strict(costs)
