"""Finds the first inner tensor at which two models part, without holding every activation in memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from graphkit.ir import Node, Value, dtypes
from graphkit.runtime.evaluate import stream_tensors
from graphkit.runtime.verify.difference import Error, error_between, is_float, plain, typical
from graphkit.runtime.verify.draws import Feeds
from graphkit.runtime.verify.link import Link

_MASKED = -9_000  # Each type has its own number for "minus infinity" in a mask, from -10,000 down.
_HUGE = -1e9
_UNRELATED = 0.5  # a relative error
_NOISE = 1e-5  # of the magnitude of a node's inputs


class Drift(NamedTuple):
    """The names are those in the first model."""

    tensor: str
    node: str
    module: str
    op: str
    relative_error: float


def first_drift(link: Link, feeds: Feeds, tolerance: float) -> tuple[Drift | None, int]:
    """The drift, if any, and how many tensors were compared until then. Raises CannotRun.

    One name may stand for different tensors: exporters number theirs, and a Conv keeps its name when a tool folds
    a BatchNormalization into it. So where the two models compute or use a tensor differently, or its values are
    unrelated, the difference counts only if it lasts all the way to an output.
    """
    partners = _partners(link)
    compared = {v: other for v, other in partners.items() if v.producer and other.producer and not v.from_weights}
    errors = _errors(link, feeds, compared)
    outputs = set(link.old.graph.outputs)
    last_reader = {value: node for node in link.old.graph for value in node.reads()}
    suspects: dict[Value, tuple[int, Drift]] = {}  # by each live tensor, the earliest difference that has lasted
    certain: tuple[int, Drift] | None = None
    count = 0
    for node in link.old.graph:
        inherited = min((suspects[value] for value in node.reads() if value in suspects), default=None)
        for value in node.outputs:
            error = next(errors) if value in compared else None
            count += error is not None
            found = inherited if error is None else None
            if error is not None and error.relative_error > tolerance:
                found = inherited or (count, Drift(value.name, node.label, node.module, node.op, error.relative_error))
                is_alike = not inherited and error.relative_error < _UNRELATED and _is_alike(value, partners)
                if is_alike or value in outputs:
                    certain = min(found, certain or found)
            if found and value in last_reader:
                suspects[value] = found
        suspects = {value: each for value, each in suspects.items() if last_reader[value] is not node}
        if certain and all(each >= certain for each in suspects.values()):
            break
    return certain[1] if certain else None, count


def _errors(link: Link, feeds: Feeds, partners: dict[Value, Value]) -> Iterator[Error | None]:
    """In the first model's order. None stands for a pair that turns out not to be the same tensor."""
    wanted = {value.name: partner.name for value, partner in partners.items()}
    theirs = stream_tensors(link.new.runnable(), link.forward(feeds), set(wanted.values()))
    waiting: dict[str, Any] = {}
    magnitudes: dict[Value, float] = {}
    for name, data in stream_tensors(link.old.runnable(), feeds, wanted):
        while wanted[name] not in waiting:
            waiting.update([next(theirs)])
        other = waiting.pop(wanted[name])
        if name in link.old.outputs:
            yield error_between(data, link.back({wanted[name]: other}, [name]).get(name, other))
        elif isinstance(data, np.ndarray) and isinstance(other, np.ndarray) and data.ndim == other.ndim:
            data, other = _without_masked(data, other)
            value, error = link.old.values[name], error_between(data, other)
            if is_float(data):
                magnitudes[value] = typical(plain(data).ravel())
            sources = value.producer.inputs if value.producer else ()
            # Where terms cancel, as in the mean of a centred tensor, nothing but rounding noise is left to compare.
            noise = _NOISE * min((magnitudes[source] for source in sources if source in magnitudes), default=0.0)
            is_noise = error.max_error <= noise and _may_cancel(value)
            yield error._replace(relative_error=0.0) if is_noise else error
        else:
            yield None


def _may_cancel(value: Value) -> bool:
    return value.producer is not None and value.producer.op.startswith(("Reduce", "Sub", "Add", "GlobalAverage"))


def _without_masked(a: Any, b: Any) -> tuple[Any, Any]:
    if not (is_float(a) and is_float(b) and a.shape == b.shape and (plain(a) < _MASKED).any()):
        return a, b
    a, b = plain(a), plain(b)
    is_masked = (np.minimum(a, b) < _HUGE) & (np.maximum(a, b) < _MASKED)
    return np.where(is_masked, 0, a), np.where(is_masked, 0, b)


def _partners(link: Link) -> dict[Value, Value]:
    """Tensors that are the same in both models: by their name, their node's name, or their place."""
    old, new = link.old, link.new
    ports = {**link.inputs, **link.outputs}
    found = {old.values[name]: new.values[port.name] for name, port in ports.items() if port.name in new.values}
    found |= {v: new.values[v.name] for v in old.graph.inputs if v not in found and v.name in new.values}
    taken = set(found.values())
    by_node_name = {(node.name, node.op): node for node in new.graph if node.name}

    def take(value: Value, other: Value | None) -> None:
        if value and value not in found and other and other not in taken and _may_be_same(value, other):
            found[value] = other
            taken.add(other)

    for node in old.graph:
        for value in node.outputs:
            take(value, new.values.get(value.name))
    for node in old.graph:
        if any(value not in found and not value.from_weights for value in node.outputs):
            twin = by_node_name.get((node.name, node.op)) or _twin_by_place(node, found, taken)
            for value, other in zip(node.outputs, twin.outputs if twin else (), strict=False):
                take(value, other)
    return found


def _twin_by_place(node: Node, found: dict[Value, Value], taken: set[Value]) -> Node | None:
    """The first free node of the same operator that reads the partners of what `node` reads."""
    computed = [(index, value) for index, value in enumerate(node.inputs) if value and not value.from_weights]
    if not computed or any(value not in found for _, value in computed):
        return None
    for user in _users(found[computed[0][1]], through_casts=node.op != "Cast"):
        is_free = user.op == node.op and user.graph.parent is None and user.output not in taken
        if is_free and all(_uncast(user.input(index)) is _uncast(found[value]) for index, value in computed):
            return user
    return None


def _may_be_same(value: Value, other: Value) -> bool:
    if other.producer is None or other.from_weights or value.is_optional:
        return False
    if value.dtype and other.dtype and (value.dtype in dtypes.FLOATS) != (other.dtype in dtypes.FLOATS):
        return False
    if value.dims is None or other.dims is None:
        return True
    sizes = zip(value.dims, other.dims, strict=False)
    return value.rank == other.rank and all(a == b for a, b in sizes if isinstance(a, int) and isinstance(b, int))


def _users(value: Value, *, through_casts: bool = True) -> Iterator[Node]:
    for user in value.users:
        yield from _users(user.output) if through_casts and user.op == "Cast" else [user]


def _uncast(value: Value) -> Value:
    while value.producer is not None and value.producer.op == "Cast":
        value = value.producer.inputs[0]
    return value


def _is_alike(value: Value, partners: dict[Value, Value]) -> bool:
    """Whether both models compute a tensor from the same ones, by the same operator, for the same kinds of users."""
    node, twin = _uncast(value).producer, _uncast(partners[value]).producer
    if node is None or twin is None or node.op != twin.op:
        return False
    own = {_uncast(partners[each]) for each in node.inputs if each in partners and not each.from_weights}
    has_same_users = {user.op for user in _users(value)} == {user.op for user in _users(partners[value])}
    return has_same_users and own <= set(map(_uncast, twin.inputs))
