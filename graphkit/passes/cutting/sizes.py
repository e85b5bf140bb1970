"""Lets a part read sizes from its own inputs, where the whole model read them from tensors before the cut.

before: r = Reshape(hidden, Concat(Shape(ids), [4, 16]))            `ids` is no input of the part
after:  r = Reshape(hidden, Concat(Gather(Shape(hidden), [0, 1]), [4, 16]))
"""

from collections.abc import Collection, Sequence

import numpy as np

from graphkit.ir import Array, Graph, Node, Value, dtypes
from graphkit.passes.cutting.ends import is_known, varies
from graphkit.symbolic import Dim, Expr


class PartSizes:
    """It rests on the facts that inference has proved, so make it before the graph is inferred in any other way."""

    def __init__(self, graph: Graph, inputs: Sequence[Value]) -> None:
        self.graph, self.inputs = graph, inputs
        self.axes: dict[Dim, tuple[Value, int]] = {}  # where the part's inputs have each open size
        for value in inputs:
            for axis, size in enumerate(value.dims or ()):
                if isinstance(size, Expr) and not value.is_optional:
                    self.axes.setdefault(size, (value, axis))
        self.rebuilt: dict[Value, tuple[Array, int]] = {}  # with their elements and type

    def can_rebuild(self, value: Value) -> bool:
        if value.data is None or is_known(value):
            return value.data is not None
        return value.dtype in dtypes.INTEGERS and all(isinstance(n, int) or n in self.axes for n in value.data.flat)

    def derivable(self) -> set[Value]:
        """The small tensors that the part can compute from the sizes of its inputs."""
        found: set[Value] = set()
        for node in self.graph:
            follows = all(value in found or value in self.inputs or not varies(value) for value in node.reads())
            found.update(v for v in node.outputs if v.data is not None and (follows or self.can_rebuild(v)))
        return found

    def choose(self, kept: Collection[Node]) -> None:
        """Pick the first tensors to rebuild on each way from the model's other inputs into the part."""
        outside = {value for value in self.graph.required_inputs if value not in self.inputs}
        for node in self.graph:
            if node in kept and not outside.isdisjoint(node.reads()):
                for value in (each for each in node.outputs if each and each not in self.inputs):
                    if value.data is not None and self.can_rebuild(value):
                        self.rebuilt[value] = value.data, value.dtype
                    else:
                        outside.add(value)

    def sources(self, needed: Collection[Value]) -> set[Value]:
        """The inputs whose shapes `rebuild` will read."""
        sizes = (size for value, (data, _) in self.rebuilt.items() if value in needed for size in data.flat)
        return {self.axes[size][0] for size in sizes if isinstance(size, Expr)}

    def rebuild(self, needed: Collection[Value]) -> None:
        """Give the chosen tensors new sources. The part's inputs must be the graph's by now."""
        for value in (each for each in self.rebuilt if each in needed):
            (data, dtype), node = self.rebuilt[value], value.producer
            assert node is not None
            unused = Value(self.graph.fresh_name(f"{value.name}_unused"))  # The node may stay for its other outputs.
            self.graph.set_node_outputs(node, [unused if each is value else each for each in node.outputs])
            if any(isinstance(size, Expr) for size in data.flat):
                self._gather(value, data, dtype, node)
            else:
                self.graph.store(value, np.asarray(data).astype(dtypes.to_numpy(dtype)))

    def _gather(self, value: Value, data: Array, dtype: int, place: Node) -> None:
        graph = self.graph

        def add(op: str, *inputs: Value, **attrs: object) -> Value:
            return graph.add(op, inputs, attrs, before=place, like=place).output

        def stored(numbers: object) -> Value:
            return graph.add_initializer(f"{value.name}_sizes", np.array(numbers, np.int64))

        def element(size: Dim) -> Value:
            if isinstance(size, int):
                return stored([size])
            source, axis = self.axes[size]
            return add("Gather", add("Shape", source), stored([axis]))

        result, *others = map(element, data.flat)
        result = add("Concat", result, *others, axis=0) if others else result
        result = add("Gather", result, stored(np.arange(data.size).reshape(data.shape))) if data.ndim != 1 else result
        result = add("Cast", result, to=dtype) if dtype != dtypes.INT64 else result
        assert result.producer is not None
        graph.set_node_outputs(result.producer, [value])
