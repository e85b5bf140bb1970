"""Turns sizes, which may be formulas, back into nodes that compute them."""

from contextlib import suppress
from itertools import combinations_with_replacement

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.passes.fusion.draft import Draft, Lookalike
from graphkit.passes.fusion.facts import readers
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_proven, same_size
from graphkit.symbolic import Dim

_MAX_WITNESSES = 24  # This many ancestors of a tensor are asked for its sizes.


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    quotient = a // b
    return quotient if quotient * b == a else None


def shape_tensor(draft: Draft, shape: Shape) -> Value:
    if all(isinstance(size, int) for size in shape):
        return draft.constant(shape)
    parts = [_size(draft, size) for size in shape]
    return parts[0] if len(parts) == 1 else draft.add("Concat", parts, (len(parts),), axis=0)


def reshaped(draft: Draft, value: Value, shape: Shape) -> Value:
    """The target is a constant wherever 0 and -1 can stand for the dynamic sizes."""
    own = value.shape
    if own == shape:
        return value
    target: list[Dim] = [0 if own[axis : axis + 1] == (size,) else size for axis, size in enumerate(shape)]
    target = [size if isinstance(size, int) else entry for size, entry in zip(shape, target, strict=True)]
    if dynamic := [axis for axis, entry in enumerate(target) if not isinstance(entry, int)]:
        target[dynamic[0]] = -1
    return draft.add("Reshape", [value, shape_tensor(draft, tuple(target))], shape)


def expanded(draft: Draft, value: Value, shape: Shape) -> Value:
    """`value`, broadcast in its last axes to `shape`."""
    own = (1,) * (len(shape) - value.rank) + value.shape
    kept = len(own) - len(shape)
    target = tuple(1 if same_size(old, new) else new for old, new in zip(own[kept:], shape, strict=True))
    if value.rank >= len(shape) and all(size == 1 for size in target):
        return value
    return draft.add("Expand", [value, shape_tensor(draft, target)], own[:kept] + shape)


def _size(draft: Draft, size: Dim) -> Value:
    """A vector with this one size, read from the draft's witnesses."""
    if isinstance(size, int):
        return draft.constant([size])
    if not is_proven([size]):  # One unknown may stand for several sizes, so it must be on one axis only.
        places = [(each, axis) for each in draft.witnesses for axis, own in enumerate(each.dims or ()) if own is size]
        if not places or len({axis for each, axis in places if each is places[0][0]}) > 1:
            raise Lookalike("one of its sizes is unknown")
        return _read(draft, *places[0])
    return draft.recall(("size", size)) or draft.remember(("size", size), _derived(draft, size))


def _read(draft: Draft, value: Value, axis: int) -> Value:
    return draft.add("Shape", [value], (1,), dtypes.INT64, start=axis, end=axis + 1)


def _derived(draft: Draft, size: Dim) -> Value:
    places: dict[Dim, tuple[Value, int]] = {}
    for value in draft.witnesses:
        for axis, own in enumerate(value.dims or ()):
            if not isinstance(own, int) and is_proven([own]):
                places.setdefault(own, (value, axis))
    if size in places:
        return _read(draft, *places[size])
    for own, place in places.items():
        for op, operand in (
            ("Mul", exact_quotient(size, own)),
            ("Div", exact_quotient(own, size)),
            ("Add", size - own),
        ):
            if isinstance(operand, int):
                return draft.add(op, [_read(draft, *place), draft.constant([operand])], (1,))
    for a, b in combinations_with_replacement(places, 2):
        if size in (a + b, a * b):
            return draft.add("Add" if size == a + b else "Mul", [_read(draft, *places[x]) for x in (a, b)], (1,))
    raise Lookalike(f"no tensor around it tells the size {size}")


def rerouted(reader: Node, shape: Shape, witnesses: list[Value]) -> Draft:
    """The draft that gives the result of a Shape or a CastLike without the tensor, of this shape, that it measures."""
    draft = Draft(reader, reader)
    if reader.op == "CastLike":
        if not reader.output.dtype:
            raise Lookalike(f"the type of {reader.output.name!r} is unknown")
        draft.replace(reader.output, draft.cast(reader.inputs[0], reader.output.dtype))
        return draft
    draft.witnesses = witnesses
    draft.replace(reader.output, shape_tensor(draft, shape[reader.attrs.get("start", 0) : reader.attrs.get("end")]))
    return draft


def is_only_measured(node: Node) -> bool:
    """Whether it runs only so that the shape of its output can be read."""
    return len(node.outputs) == 1 and bool(node.output.users) and not node.output.exports and not readers(node.output)


def release_measured(node: Node, edit: Editor) -> None:
    """Let a node that `is_only_measured` go, if earlier tensors tell the same sizes."""
    witnesses = list(filter(None, node.inputs))
    for value in witnesses:
        if value.producer is not None and len(witnesses) < _MAX_WITNESSES:
            witnesses += [each for each in value.producer.inputs if each and not each.is_static]
    with suppress(Unknown):
        if is_proven(node.output.shape):
            for draft in [rerouted(reader, node.output.shape, witnesses) for reader in node.output.users]:
                draft.commit(edit)
