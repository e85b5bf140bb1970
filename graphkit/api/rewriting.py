"""`convert` and `extract`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphkit.errors import UsageError, options_as_typed
from graphkit.ir import Graph

if TYPE_CHECKING:
    from graphkit.passes import Pass
    from graphkit.pipeline import Result

Names = str | Sequence[str]


@options_as_typed()
def convert(graph: Graph, **options: Any) -> Result:
    """Convert a graph in place and verify it. The options are those of `graphkit convert`, such as `opset=13`."""
    from graphkit.passes.conversions import conversion_passes

    return _rewrite(graph, conversion_passes(**options))


@options_as_typed()
def extract(graph: Graph, *, inputs: Names = (), outputs: Names = (), module: Names = ()) -> Result:
    """Cut a graph down to a part of it, in place, and verify that. `inputs` is `--from`, and `outputs` is `--to`."""
    from graphkit.passes.conversions import verified
    from graphkit.passes.extract import Extract

    names = ((given,) if isinstance(given, str) else tuple(given) for given in (inputs, outputs, module))
    return _rewrite(graph, verified([Extract(*names)]))


def _rewrite(graph: Graph, passes: list[Pass]) -> Result:
    from graphkit.pipeline import Pipeline

    if not isinstance(graph, Graph):
        raise UsageError(f"only a Graph can be rewritten, not a {type(graph).__name__}", hint="`load` gives a Graph")
    return Pipeline(passes).run(graph)
