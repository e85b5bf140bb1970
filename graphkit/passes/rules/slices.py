"""Slices that take everything, follow one another, or share out a tensor between them.

before: Slice(Slice(x, 1:, axis 0), :2, axis 1)      a = Slice(y, :4); b = Slice(y, 4:)
after:  Slice(x, [1:, :2])                           a, b = Split(y)
"""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Node
from graphkit.ops.standard.indexing import Slice
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_plain, same_size
from graphkit.passes.rules.rule import rule
from graphkit.symbolic import Dim

_END = 2**63 - 1


class Cut(NamedTuple):
    start: int
    end: int
    step: int

    def of(self, positions: range) -> range:
        """The positions that it keeps. The step must be positive, since ONNX and Python clamp the others unalike."""
        return positions[self.start : self.end : self.step]


@rule("Slice")
def remove_slice(node: Node, edit: Editor) -> None:
    source = node.inputs[0]
    if all(
        cut == (0, _END, 1) or (cut[2] > 0 and same_size(source.shape[axis], node.output.shape[axis]))
        for axis, cut in Slice().ranges(node).items()
    ):
        edit.bypass(node, source)


@rule("Slice")
def merge_slices(node: Node, edit: Editor) -> None:
    first = edit.producer(node.inputs[0], node, "Slice")
    if first is None:
        return
    source, cuts = first.inputs[0], _cuts(first)
    for axis, cut in _cuts(node).items():
        cuts[axis] = _composed(cuts[axis], cut, source.shape[axis]) if axis in cuts else cut
    starts, ends, steps = zip(*cuts.values(), strict=True)
    lists = {"starts": starts, "ends": ends, "axes": tuple(cuts)} | ({"steps": steps} if set(steps) != {1} else {})
    edit.replace_with_lists(node, "Slice", source, lists, inputs_since=10)


@rule("Slice")
def slices_to_split(node: Node, edit: Editor) -> None:
    source = node.inputs[0]
    if len(source.users) < 2 or edit.memory.setdefault(("sliced", source, node.graph), node) is not node:
        return
    for axis, by_start in _pieces(node, edit).items():
        position, parts = 0, []
        while position in by_start:
            parts.append(by_start[position].output)
            position += int(parts[-1].shape[axis])
        if position == source.shape[axis] and len(parts) > 1:
            lists = {"split": [int(part.shape[axis]) for part in parts]}
            edit.replace_with_lists(node, "Split", source, lists, inputs_since=13, attrs={"axis": axis}, outputs=parts)
            return


def _cuts(node: Node) -> dict[int, Cut]:
    cuts = {axis: Cut(*map(int, numbers)) for axis, numbers in Slice().ranges(node).items()}
    if not cuts:
        raise Unknown(f"{node} cuts nothing")
    return cuts


def _composed(first: Cut, second: Cut, size: Dim) -> Cut:
    if first.step > 0 and second.step > 0 and isinstance(size, int):
        kept = second.of(first.of(range(size)))
        return Cut(kept[0], kept[-1] + 1, kept.step if len(kept) > 1 else 1) if kept else Cut(0, 0, 1)
    if first.step == second.step == 1 and min(first.start, second.start) >= 0:
        start = min(first.start + second.start, _END)
        if min(first.end, second.end) >= 0:
            return Cut(start, min(first.end, first.start + second.end), 1)
        if _END in (first.end, second.end):  # the other counts from the back
            return Cut(start, min(first.end, second.end), 1)
    raise Unknown("the two slices are not one at every size")


def _pieces(node: Node, edit: Editor) -> dict[int, dict[int, Node]]:
    """This and the later Slices of the same tensor that take one unbroken piece of it, by axis and start."""
    source = node.inputs[0]
    pieces: dict[int, dict[int, Node]] = defaultdict(dict)
    for user in source.users:
        if user.op != "Slice" or user.graph is not node.graph or (user is not node and user in edit.visited):
            continue
        if user.inputs[0] is not source or not is_plain(user) or not edit.may_change(user):
            continue
        with suppress(Unknown, ShapeError):
            (axis, cut), *others = _cuts(user).items()
            merges_instead = any(reader.op == "Slice" for reader in user.output.users)
            if not others and cut.step == 1 and not merges_instead and (kept := cut.of(range(source.shape[axis]))):
                pieces[axis].setdefault(kept[0], user)
    return pieces
