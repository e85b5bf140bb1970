"""Arithmetic on sizes, which inference has reduced to formulas.

before: a = Gather(Shape(x), [0]); b = Slice(Shape(Relu(x)), [0], [1]), with x [N, 4]
after:  a = Shape(x, end=1), which also serves for b
"""

from graphkit.ir import Node, Value, dtypes
from graphkit.ops import elements
from graphkit.ops.values import has_formulas
from graphkit.passes.rules.editor import Editor, enclosing
from graphkit.passes.rules.facts import is_proven, same_size
from graphkit.passes.rules.rule import rule

_SIZE_TYPES = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)  # floats round, so their formulas are not exact


@rule()
def equal_sizes(node: Node, edit: Editor) -> None:
    """Two values with the same formulas are the same, however each was computed."""
    if len(node.outputs) != 1 or node.output.dtype not in _SIZE_TYPES or node.bodies:
        return
    value = node.output
    if value.data is None or not has_formulas(value.data) or not is_proven(value.data.flat):
        return
    key = "sizes", value.dtype, value.dims, tuple(value.data.flat)
    for graph in enclosing(node.graph):
        earlier: Value = edit.memory.get((graph, key), value)
        if earlier is not value and earlier.producer is not None and earlier.producer in graph:
            edit.bypass(node, earlier)
            return
    edit.memory[node.graph, key] = value


@rule("Gather", "Slice")
def narrow_shape(node: Node, edit: Editor) -> None:
    """From opset 15, Shape can itself take a run of sizes."""
    shape = edit.sole_producer(node.inputs[0], node, "Shape")
    if shape is None or node.opset < 15 or node.output.rank != 1 or node.output.data is None:
        return
    wanted, sizes = elements(node.output), shape.inputs[0].shape
    for start in range(len(sizes) - len(wanted) + 1):
        if all(map(same_size, wanted, sizes[start:])):
            edit.replace(node, "Shape", shape.inputs, {"start": start, "end": start + len(wanted)}, like=shape)
            return


@rule("Expand")
def constant_expand(node: Node, edit: Editor) -> None:
    """A computed target becomes a constant, in which 1 stands for each size that the input has already."""
    source, computed = node.inputs
    if computed.is_fixed:
        return
    own = (1,) * (node.output.rank - source.rank) + source.shape
    target = [1 if same_size(old, new) else int(new) for old, new in zip(own, node.output.shape, strict=True)]
    edit.set_input(node, 1, edit.constant(node, "shape", target))
