"""Declarations to edit, filled in from what a model shows of its unknown operators. The cost is left open."""

import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from string import ascii_uppercase

import yaml

from graphkit.ir import Node, Value, dtypes, format_shape
from graphkit.ir.value import ABSENT, is_unknown

_PLAIN = re.compile(r"(?!(true|false|null)$)[a-z_][a-z0-9_.]*", re.IGNORECASE | re.ASCII)
_LETTERS = [letter for letter in ascii_uppercase if letter not in "IO"]

FILL = "FILL_IN"

Axis = tuple[Hashable, ...]  # one axis's size at each node of an operator


def declarations(groups: Iterable[Sequence[Node]]) -> str:
    """An operator file with an entry for each group of nodes, whose shapes have been inferred."""
    return "\n".join(["ops:", *(line for nodes in groups for line in _entry(nodes))])


def _entry(nodes: Sequence[Node]) -> Iterator[str]:
    first = nodes[0]
    inputs, outputs = _columns("x", [n.inputs for n in nodes]), _columns("y", [n.outputs for n in nodes])
    yield f"  - op: {_text(first.op)}"
    if first.domain or not _PLAIN.fullmatch(first.op):
        yield f"    domain: {_text(first.domain)}"
    if first.attrs:
        yield f"    # attributes, for use as attrs.NAME: {', '.join(map(_text, first.attrs))}"
    names: dict[Axis, str] = {}
    yield "    inputs:"
    for name, values in inputs.items():
        axes = _axes(values)
        sizes = None if axes is None else [_size_name(axis, names) for axis in axes]
        yield _line(name, _listed(sizes), _seen(values))
    yield "    outputs:"
    for name, values in outputs.items():
        shape = _output_shape(nodes, values, names, inputs)
        yield _line(name, shape, f"{'check' if shape else 'fill in'}: {_seen(values)}")
    like = inputs.get("x")
    types = {name: values[0].dtype for name, values in outputs.items() if values[0].dtype or not like}
    types = {name: kind for name, kind in types.items() if not like or kind != like[0].dtype}
    if types:
        yield f"    dtypes: {{{', '.join(f'{name}: {dtypes.NAMES.get(kind, FILL)}' for name, kind in types.items())}}}"
    yield "    macs:  # fill in: a formula such as size(y) * 9, or 0 if it has no contraction"
    yield "    # flops: size(y)  # all of its arithmetic; the default is twice the MACs"


def _columns(stem: str, rows: Sequence[Sequence[Value]]) -> dict[str, list[Value]]:
    """The tensor at each position, for every node."""
    return {
        f"{stem}{index + 1 if index else ''}": [row[index] if index < len(row) else ABSENT for row in rows]
        for index in range(max(map(len, rows)))
    }


def _axes(values: Sequence[Value]) -> list[Axis] | None:
    """Each axis's size in every one of `values`, or None unless they have the same, known rank."""
    ranks = {None if value.dims is None else value.rank for value in values if value}
    if len(ranks) != 1 or (rank := ranks.pop()) is None:
        return None
    return [tuple(value.shape[axis] if value else None for value in values) for axis in range(rank)]


def _size_name(axis: Axis, names: dict[Axis, str]) -> str:
    """Axes that agree at every node share a name."""
    if any(is_unknown(size) for size in axis):  # type: ignore[arg-type]
        return "_"
    rounds, letter = divmod(len(names), len(_LETTERS))
    return names.setdefault(axis, f"{_LETTERS[letter]}{rounds or ''}")


def _output_shape(
    nodes: Sequence[Node], values: Sequence[Value], names: dict[Axis, str], inputs: dict[str, list[Value]]
) -> str:
    axes = _axes(values)
    if axes is None:
        shapes = [value.dims for value in values]
        twins = (name for name, given in inputs.items() if [value.dims for value in given] == shapes)
        return "" if None in shapes else next(twins, "")
    attributes: dict[Axis, str] = {
        tuple(size if isinstance(size := node.attrs.get(name), int) else None for node in nodes): f"attrs.{name}"
        for name in nodes[0].attrs
        if name.isidentifier() and name.isascii()
    }

    def spelled(axis: Axis) -> str:
        is_fixed = len(set(axis)) == 1 and isinstance(axis[0], int)
        return names.get(axis) or (str(axis[0]) if is_fixed else "" if None in axis else attributes.get(axis, ""))

    sizes = list(map(spelled, axes))
    return _listed(sizes) if all(sizes) else ""


def _listed(sizes: Sequence[str] | None) -> str:
    return "" if sizes is None else f"[{', '.join(sizes)}]"


def _line(name: str, shape: str, remark: str) -> str:
    return f"      {f'{name}: {shape}':<24}  # {remark}"


def _seen(values: Sequence[Value]) -> str:
    known = [value for value in values if value.dims is not None]
    shapes = list(dict.fromkeys(f"{dtypes.NAMES.get(v.dtype, '')}{format_shape(v.dims)}"[:80] for v in known))
    return (
        f"seen as {', '.join(shapes[:3])}{', ...' if len(shapes) > 3 else ''}" if shapes else "its shape was not seen"
    )


def _text(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else yaml.safe_dump(name, default_style='"', width=sys.maxsize).strip()
