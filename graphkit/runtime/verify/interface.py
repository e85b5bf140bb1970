"""Finds how a pass has changed a model's inputs and outputs, whether it has declared that or not."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Value, dtypes, format_shape
from graphkit.runtime.verify.intent import Intent, Port
from graphkit.runtime.verify.link import Link, declared_sizes, paired
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.trial import some


class Mismatch(GraphkitError):
    """A pass has changed what the model computes."""


class Transition(NamedTuple):
    """How to compare the models from before and after one pass."""

    link: Link
    intent: Intent
    names: Sequence[str]  # the tensors to compare, by their old names; none if the new model cannot be fed
    notes: Sequence[str] = ()  # changes that were not declared, and are followed
    gaps: Sequence[str] = ()  # changes that cannot be followed
    frozen: Sequence[str] = ()  # initializers that only the old model lets a caller override


def transition_between(
    old: OpenedModel, new: OpenedModel, title: str, declare: Callable[[Graph, Graph], Intent] | None
) -> Transition | None:
    """None if the pass was meant to change nothing, and has kept the interface. Raises Mismatch for a lost output."""
    intent = declare(old.graph, new.graph) if declare else Intent()
    if intent.is_cut:
        if unknown := [name for name in new.outputs if name not in old.values]:
            raise Mismatch(f"the pass {title} made up the output {unknown[0]!r}", hint="Leave that pass out")
        return Transition(Link(old, new), intent, new.outputs)
    _check_outputs(Link(old, new, outputs=intent.outputs).new_names(old.outputs), new.outputs, title)
    inputs = paired(old.graph.required_inputs, new.graph.required_inputs, intent.inputs) | dict(intent.inputs)
    link = Link(old, new, inputs, intent.outputs)
    notes = [f"{title} {change}" for change in _undeclared_changes(link, intent)]
    added = [name for name in new.outputs if name not in link.new_names(old.outputs)]
    names, gaps = [*old.outputs, *(name for name in added if name in old.values)], []
    if strange := [name for name in added if name not in old.values]:
        gaps.append(f"the output {some(strange)}, which {title} has added")
    defaults = {value.name for value in old.graph.overridable if value.is_used}
    renamed = {port.name for port in inputs.values()}
    frozen = sorted(defaults - {value.name for value in new.graph.overridable} - inputs.keys())
    if frozen and not intent.freezes_initializers:
        gaps.append(f"other values of the input {some(frozen)}, which {title} has turned into a constant")
    if unfed := [value.name for value in new.graph.required_inputs if value.name not in renamed]:
        names, gaps = [], [f"{title}, since nothing in the model before it says how to feed its input {some(unfed)}"]
    if intent == Intent() and not (notes or gaps or added):
        return None
    return Transition(link, intent, names, notes, gaps, frozen)


def _check_outputs(expected: list[str], found: list[str], title: str) -> None:
    if lost := [name for name in expected if name not in found]:
        raise Mismatch(f"the pass {title} removed or renamed the output {lost[0]!r}", hint="Verify before that pass")
    if list(dict.fromkeys(name for name in found if name in expected)) != list(dict.fromkeys(expected)):
        raise Mismatch(f"the pass {title} changed the order of the outputs", hint="Verify before that pass")


def _undeclared_changes(link: Link, intent: Intent) -> Iterator[str]:
    for value in link.old.graph.required_inputs:
        port = link.inputs.get(value.name)
        if port is None:
            yield f"removed the input {value.name!r}"
        elif value.name not in intent.inputs:
            yield from _changes_of(value, link.new.values[port.name], port, intent)
    order = [link.inputs[value.name].name for value in link.old.graph.required_inputs if value.name in link.inputs]
    if order != [value.name for value in link.new.graph.required_inputs if value.name in order]:
        yield "changed the order of the inputs, which were fed by name"


def _changes_of(old: Value, new: Value, port: Port, intent: Intent) -> Iterator[str]:
    if port.name != old.name:
        yield f"replaced the input {old.name!r} with {port.name!r}, which was fed the same values"
    if old.dtype != new.dtype and intent.tolerance is None:
        before, after = (dtypes.NAMES.get(value.dtype, "?") for value in (old, new))
        yield f"changed the type of the input {old.name!r} from {before} to {after}"
    if old.name not in intent.batch_axes and declared_sizes(old) != declared_sizes(new):
        yield f"changed the shape of the input {old.name!r} from {format_shape(old.dims)} to {format_shape(new.dims)}"
