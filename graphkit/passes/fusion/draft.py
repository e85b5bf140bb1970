"""New nodes that are written down first, so that a matcher can still give up without having edited the graph."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Shape, Value, dtypes
from graphkit.passes.rules.editor import Editor


class Lookalike(Unknown):
    """The subgraph resembles an operator, but cannot become one. The message says why."""


class Shared:
    """What earlier fusions in one graph have built, such as an expanded mask, for later ones to use again."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._positions = {node: index for index, node in enumerate(nodes)}
        self._built: dict[Hashable, tuple[int, Value]] = {}

    def find(self, key: Hashable, before: Node) -> Value | None:
        position, value = self._built.get(key, (0, None))
        return value if value is not None and value.is_used and position <= self._positions.get(before, -1) else None

    def keep(self, values: Mapping[Hashable, Value], before: Node) -> None:
        if before in self._positions:
            self._built |= {key: (self._positions[before], value) for key, value in values.items() if value.is_used}


class _Step(NamedTuple):
    op: str
    inputs: Sequence[Value]
    attrs: Mapping[str, object]
    outputs: Sequence[Value]


class Draft:
    """Nodes that are to stand `before` another, with the module and metadata of `like`."""

    def __init__(self, like: Node, before: Node, shared: Shared | None = None) -> None:
        self.like, self.before = like, before
        self.witnesses: list[Value] = []  # These tensors can tell dynamic sizes when the model runs.
        self.preparations: list[Draft] = []  # These are committed first.
        self.declared: list[Value] = []  # The written model is to state the shapes of these.
        self.caveats: list[str] = []  # The log tells these to the user.
        self._shared = shared or Shared(())
        self._steps: list[_Step] = []
        self._constants: dict[Value, Array] = {}
        self._built: dict[Hashable, Value] = {}
        self._successors: dict[Value, Value] = {}

    def recall(self, key: Hashable) -> Value | None:
        return self._built.get(key) or self._shared.find(key, self.before)

    def remember(self, key: Hashable, value: Value) -> Value:
        self._built[key] = value
        return value

    def add(self, op: str, inputs: Sequence[Value], dims: Shape | None, dtype: int = 0, /, **attrs: Any) -> Value:
        """The output of a new node, or of an equal one. Its type is the first input's, unless it is given."""
        key = op, *inputs, repr(attrs)
        if known := self.recall(key):
            return known
        return self.remember(key, self.add_outputs(op, inputs, [new_value(dims, dtype or inputs[0].dtype)], attrs)[0])

    def add_outputs(
        self, op: str, inputs: Sequence[Value], outputs: Sequence[Value], attrs: Mapping[str, object]
    ) -> Sequence[Value]:
        self._steps.append(_Step(op, inputs, attrs, outputs))
        return outputs

    def constant(self, content: Any, dtype: int = dtypes.INT64) -> Value:
        data = np.asarray(content).astype(dtypes.to_numpy(dtype))
        key = dtype, data.shape, data.tobytes()
        if known := self.recall(key):
            return known
        value = new_value(data.shape, helper.np_dtype_to_tensor_dtype(data.dtype))
        value.data, value.is_fixed, self._constants[value] = data, True, data
        return self.remember(key, value)

    def cast(self, value: Value, dtype: int) -> Value:
        return value if value.dtype == dtype else self.add("Cast", [value], value.dims, dtype, to=dtype)

    def scaled(self, value: Value, factor: float) -> Value:
        return value if factor == 1 else self.add("Mul", [value, self.constant(factor, value.dtype)], value.dims)

    def replace(self, old: Value, new: Value) -> None:
        """Have the node that makes `new` make `old`, which keeps its name and its readers."""
        if not any(new in step.outputs for step in self._steps):
            (new,) = self.add_outputs("Identity", [new], [new_value(new.dims, new.dtype)], {})
        self._successors[new] = old

    def commit(self, edit: Editor) -> None:
        """Edit the graph. Steps that no replacement needs are left out."""
        for draft in self.preparations:
            draft.commit(edit)
        if self.before not in self.before.graph:  # An earlier preparation has made this one needless.
            return
        graph, needed, steps = self.before.graph, set(self._successors), []
        for step in reversed(self._steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        replaced = [old.producer for old in self._successors.values() if old.producer is not None]
        for value, data in self._constants.items():
            if value in needed:
                value.name = graph.fresh_name(f"{self.like.label}_constant")
                graph.store(value, data)
        for op, inputs, attrs, outputs in reversed(steps):
            name = graph.fresh_name(f"{self.like.label}_{op}")
            for index, value in enumerate(outputs):
                if value and value not in self._successors:
                    value.name = graph.fresh_name(f"{name}_output_{index}")
            inputs, outputs = ([self._successors.get(each, each) for each in side] for side in (inputs, outputs))
            graph.add(op, inputs, attrs, outputs=outputs, name=name, before=self.before, like=self.like)
        for value in self.declared:
            if value.proto is None and value.tensor is None:
                graph.declare(value, value.dtype, [size if isinstance(size, int) else None for size in value.shape])
        for node in replaced:
            if node in node.graph:
                edit.remove(node)
        self._shared.keep(self._built, self.before)


def new_value(dims: Shape | None, dtype: int) -> Value:
    """It gets its name when the draft is committed."""
    value = Value("drafted")
    value.dims, value.dtype = dims, dtype
    return value
