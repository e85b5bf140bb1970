"""Indices into the batch that are computed from the samples, as in `x[arange(2), last]` at a batch of 2.

The baked numbers of the samples are taken out where they join the data, and the indexing node puts in the new batch's.
"""

from graphkit.errors import Unsupported
from graphkit.ir import Node, Value
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.repeats import Steps, are_same, reads_own_sample, steps_after, steps_of
from graphkit.passes.dynamic_batch.rules.base import Way
from graphkit.passes.dynamic_batch.rules.indexing import Indexing


class Offsets:
    def __init__(self, edit: Editor) -> None:
        self.batch, self.layouts = edit.batch, edit.layouts
        self._steps: dict[Value, Steps] = {}  # of the batched tensors that lack their offsets

    def take_out(self, node: Node, way: Way) -> list[int]:
        """The shared inputs of which the node is to read only the first sample, though the others differ."""
        steps, taken = [self._steps.get(value, (0,)) for value in node.inputs], []
        for index, layout in way.inputs.items() if node.op in ("Add", "Concat") else ():
            value = node.inputs[index]
            if value not in self.layouts and (found := steps_of(value, layout, self.batch)) and any(found):
                steps[index] = found
                taken.append(index)
        if any(map(any, steps)):
            result = steps_after(node, steps) if node.op != "Mul" else None
            if result is None:
                raise Unsupported("its result depends on a sample's place in the batch")
            self._steps[node.output] = result
        return taken

    def fit(self, node: Node, rule: Indexing, way: Way) -> bool:
        """Whether each sample's indices point into that sample's part of the data."""
        indices = node.inputs[1]
        if not rule.shifts(node, way):
            return indices not in self._steps
        wanted = rule.steps(node, way, self.batch)
        if indices in self.layouts:
            return are_same(self._steps.get(indices), wanted)
        return reads_own_sample(indices, way.inputs[1], wanted, self.batch)

    def check_whole(self, values: list[Value]) -> None:
        """For tensors that are read as they are."""
        for value in values:
            if value in self._steps:
                raise Unsupported(f"{value.name!r}, from {value.producer}, depends on a sample's place in the batch")
