"""The edits that batching is made of: bringing a tensor into a layout, and rewriting a node's sizes.

Values keep the shapes that inference found in the original. `Editor.shape` says what they have become.
"""

from collections.abc import Sequence

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unsupported
from graphkit.ir import Graph, Node, Shape, Value, dtypes
from graphkit.ir.value import ABSENT
from graphkit.passes.dynamic_batch.layout import STACKED, Batch, Layout, exact_quotient
from graphkit.passes.dynamic_batch.sizes import SizeNodes
from graphkit.passes.rules.facts import same_size
from graphkit.symbolic import Dim, Expr


class Editor:
    def __init__(self, graph: Graph, batch: Batch) -> None:
        self.batch, self.sizes = batch, SizeNodes(graph)
        self.layouts: dict[Value, Layout] = {}  # of the batched tensors; all samples share the others
        self.transposes = 0
        # Where a model runs at only one value of an open size, a -1 would let it take others for more samples.
        self._may_abbreviate = not infer(graph).sizes.solved
        self._graph = graph
        self._before: Node | None = None
        self._like: Node | None = None
        self._conversions: dict[tuple[Graph, Value, Layout], Value] = {}
        self._views: dict[Value, Value] = {}  # the source of each reshaped tensor

    def go_to(self, graph: Graph, before: Node | None, like: Node | None) -> None:
        """New nodes now go in front of `before`, or at the end, with the module and metadata of `like`."""
        self._graph, self._before, self._like = graph, before, like
        if graph.parent is None:
            self.sizes.before = before

    def shape(self, value: Value) -> Shape:
        return self.batch.shape(value.shape, self.layouts.get(value))

    def offer_sizes(self, values: Sequence[Value]) -> None:
        """Let later nodes read sizes from these tensors of the main graph."""
        for value in values:
            if value.dims is not None:
                self.sizes.read_from(value, self.shape(value))
            if value not in self.layouts:
                self.sizes.read_elements_from(value)

    def add(self, op: str, inputs: Sequence[Value], shape: Shape, **attrs: object) -> Value:
        """The output of a new node, which has `shape` and the type of its first input."""
        output = self._graph.add(op, inputs, attrs, before=self._before, like=self._like).output
        output.dtype, output.dims = inputs[0].dtype, shape
        return output

    def set_input(self, node: Node, index: int, value: Value) -> None:
        inputs = node.inputs + [ABSENT] * (index + 1 - len(node.inputs))
        node.graph.set_inputs(node, [*inputs[:index], value, *inputs[index + 1 :]])

    def set_setting(self, node: Node, name: str, index: int, sizes: Sequence[Dim], inputs_since: int) -> None:
        """Set integers that were an attribute before the opset `inputs_since`."""
        if node.opset >= inputs_since:
            self.set_input(node, index, self.sizes.vector(sizes))
        elif any(isinstance(size, Expr) for size in sizes):
            raise Unsupported(f"its {name} must be computed", hint=f"Convert to opset {inputs_since} or later first")
        else:
            node.set_attribute(name, list(sizes))

    def widen(self, node: Node, indices: range) -> None:
        """Cast these inputs to int64, where they must all have the type of the new ones among them."""
        for index in indices:
            if node.input(index).dtype == dtypes.INT32:
                self.set_input(node, index, self.add("Cast", [node.inputs[index]], (), to=dtypes.INT64))

    # Shapes

    def reshaped(self, value: Value, shape: Shape) -> Value:
        source = self._views.get(value, value)
        for known in (value, source):
            if len(shape) == len(self.shape(known)) and all(map(same_size, shape, self.shape(known))):
                return known
        target, allowzero = self._target(self.shape(source), shape)
        result = self.add("Reshape", [source, target], shape, allowzero=allowzero)
        self._views[result] = source
        return result

    def make_reshape(self, node: Node, shape: Shape) -> None:
        """Let a Reshape, or another view that becomes one, give this shape."""
        source = node.inputs[0]
        target, allowzero = self._target(self.shape(source), shape)
        self._views[node.output] = self._views.get(source, source)
        if node.op == "Reshape":
            self.set_input(node, 1, target)
            node.set_attribute("allowzero", allowzero)
        else:
            self.replace(node, "Reshape", [source, target], allowzero=allowzero)

    def replace(self, node: Node, op: str, inputs: Sequence[Value], **attrs: object) -> None:
        new = node.graph.add(op, inputs, attrs, outputs=node.outputs, name=node.name, before=node, like=node)
        node.graph.remove(node)
        self.go_to(new.graph, new, new)

    def reshape_output(self, node: Node, actual: Shape, wanted: Shape) -> None:
        """For a node that computes the right elements under the shape `actual`."""
        output, inner = node.output, Value(node.graph.fresh_name(node.output.name))
        node.graph.set_node_outputs(node, [inner, *node.outputs[1:]])
        target, allowzero = self._target(actual, wanted)
        attrs = {"allowzero": allowzero}
        node.graph.add("Reshape", [inner, target], attrs, outputs=[output], before=node.next, like=node)

    def _target(self, source: Shape, shape: Shape) -> tuple[Value, int | None]:
        """A Reshape's target and `allowzero`. Runtimes plan best with a constant, where 0 and -1 allow one."""
        copied = [
            0 if isinstance(size, Expr) and axis < len(source) and same_size(size, source[axis]) else size
            for axis, size in enumerate(shape)
        ]
        open_sizes = sum(isinstance(size, Expr) for size in copied)
        if self._may_abbreviate and 0 not in shape and (open_sizes == 0 or (open_sizes == 1 and 0 not in copied)):
            return self.sizes.vector([-1 if isinstance(size, Expr) else size for size in copied]), None
        return self.sizes.vector(shape), 1 if self._graph.opsets[""] >= 14 else None

    # Layouts

    def moved(self, value: Value, layout: Layout) -> Value:
        """A batched tensor in another layout."""
        old = self.layouts[value]
        if old == layout:
            return value
        if self.batch.baked > 1:
            raise Unsupported("it combines one sample with another")
        if value.items is not None:
            raise Unsupported(f"it needs the batch on another axis of the sequence {value.name!r}")
        key = self._graph, value, layout
        if key not in self._conversions:
            result, start, end = value, old.blocks(value.shape), layout.blocks(value.shape)
            is_nested = exact_quotient(start, end) is not None or exact_quotient(end, start) is not None
            for a, b in [(start, end)] if is_nested else [(start, 1), (1, end)]:
                result = result if a == b else self._transposed(result, a, b, value.size)
            self._conversions[key] = self._as(result, value, layout)
        return self._conversions[key]

    def repeated(self, sample: Value, like: Value, layout: Layout) -> Value:
        """One copy of a shared `sample` for each sample of the batch, in the place of the original's `like`."""
        key = self._graph, like, layout
        if key not in self._conversions:
            shape, axis = self.batch.shape(like.shape, layout), layout.axis
            if layout.is_added or layout.outer != 1:
                inner = 1 if layout.is_added else sample.shape[axis] // layout.outer
                rest = sample.shape[axis if layout.is_added else axis + 1 :]
                sample = self.reshaped(sample, (*sample.shape[:axis], layout.outer, inner, *rest))
                axis += 1
            repeats = [self.batch.size if each == axis else 1 for each in range(sample.rank)]
            op = "Expand" if sample.shape[axis] == 1 and self._graph.opsets[""] >= 8 else "Tile"
            tiled = tuple(size * count for size, count in zip(sample.shape, repeats, strict=True))
            result = self.add(op, [sample, self.sizes.vector(repeats)], tiled)
            self._conversions[key] = self._as(self.reshaped(result, shape), like, layout)
        return self._conversions[key]

    def padded(self, value: Value, shape: Shape, rank: int) -> Value:
        """A stacked tensor whose samples have `shape`, with axes of 1 that bring it to `rank` for broadcasting."""
        return self.reshaped(value, self.batch.shape((1,) * (rank - len(shape)) + shape, STACKED))

    def _as(self, result: Value, original: Value, layout: Layout) -> Value:
        """`result` as a stand-in for `original`, with the same facts."""
        shape = self.batch.shape(original.shape, layout)
        result = self.reshaped(result, shape)
        if result in self.layouts:
            if self.layouts[result] == layout and result.dims == original.dims:
                return result
            result = self.add("Identity", [result], shape)
        result.dims, self.layouts[result] = original.dims, layout
        return result

    def _transposed(self, value: Value, start: Dim, end: Dim, elements: Dim) -> Value:
        """Swap the batch with a neighbouring run of axes, so that a sample has `end` blocks in place of `start`."""
        inward = exact_quotient(end, start)
        if inward is not None:
            parts = [start, self.batch.size, inward, elements // end]
        else:
            parts = [end, start // end, self.batch.size, elements // start]
        kept = [axis for axis, size in enumerate(parts) if size != 1 or axis in (1, 2)]
        order = [axis for axis in (0, 2, 1, 3) if axis in kept]
        view = self.reshaped(value, tuple(parts[axis] for axis in kept))
        self.transposes += 1
        return self.add("Transpose", [view], tuple(parts[axis] for axis in order), perm=list(map(kept.index, order)))
