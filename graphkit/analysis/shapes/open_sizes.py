"""Checks, before a model is rewritten or written, that it runs at the sizes that it is about to declare."""

import warnings
from collections.abc import Iterator, Mapping
from itertools import islice

from graphkit.analysis.inputs.bind import Binding, bind
from graphkit.analysis.inputs.declared import input_formulas
from graphkit.analysis.inputs.fix import specialized
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.shapes.built_in import Replaced, replaced_sizes, way_out
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitWarning, ShapeError, UsageError
from graphkit.ir import Graph, Node
from graphkit.symbolic import read_syntax, symbols_of


def check_given_sizes(graph: Graph, spec: InputSpec | None = None) -> None:
    """Refuse a number that cannot run, and a name for a size that the model has built in."""
    binding = bind(graph, spec)
    replaced, new_names = replaced_sizes(binding), _new_names(binding)
    if not replaced and not new_names:
        return
    solved = infer(graph, spec, for_costs=True).sizes.solved
    opened = {name: size for size in reversed(replaced) for name in read_syntax(size.given).names()}
    for name, size in (new_names | opened).items():
        if name in solved:
            raise _not_open(name, size if name in opened else size._replace(stored=solved[name]))
    for name, size in opened.items():
        if node := _absorbs(graph, name, size):
            message = f"{node} is fixed to {size}, so at another {name!r} it may mix what belongs apart"
            warnings.warn(f"{message}. {way_out(size)}", GraphkitWarning, stacklevel=2)
    stored = {name: size.stored for name, size in opened.items() if size.given == name}
    trial = specialized(graph, spec) if stored else graph
    for name in stored:
        if len(list(islice(_other_sizes_that_run(trial, name, stored), 2))) < 2:
            raise _not_open(name, opened[name])


def _new_names(binding: Binding) -> dict[str, Replaced]:
    """The names that were given to sizes which the file has open under another name, or under none."""
    if not binding.inputs:
        return {}
    stored, given = input_formulas(binding.graph), binding.formulas()
    old_names = {formula for formulas in stored.values() for formula in formulas or ()}
    return {
        formula: Replaced(value.name, axis, 0, formula)
        for value in binding.inputs
        for axis, formula in enumerate(given[value] or ())
        if formula.isidentifier() and formula not in old_names
    }


def _not_open(name: str, size: Replaced) -> UsageError:
    return UsageError(f"the size {name!r} cannot be left open: {size} is built into the model", hint=way_out(size))


def _other_sizes_that_run(graph: Graph, name: str, stored: Mapping[str, int]) -> Iterator[int]:
    """Formulas miss a size that is tied to others or that broadcasts, so a few numbers are tried. 1 would broadcast."""
    own = stored[name]
    for size in dict.fromkeys((2 * own, 3 * own, own + 1, own - 1, own // 2, 2 * own - 1, 3 * own - 2, own + 32)):
        if size > 1 and size != own:
            try:
                infer(graph, InputSpec.of(dims={**stored, name: size}), for_costs=True)
            except ShapeError:
                continue
            yield size


def _absorbs(graph: Graph, name: str, size: Replaced) -> Node | None:
    """A Reshape that keeps the old batch in front, and lets its -1 take up the new one."""
    for node in graph.walk() if size.axis == 0 else ():
        before, after = node.input(0).dims, node.output.dims if node.outputs else None
        is_fixed = node.op == "Reshape" and node.input(1).is_fixed and after and after[0] == size.stored
        if is_fixed and before and any(symbol.name == name for symbol in symbols_of(before[:1])):
            return node
    return None
