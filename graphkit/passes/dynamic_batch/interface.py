"""The batch axes of a model's inputs and outputs, and what the model declares about them."""

from collections.abc import Mapping

from onnx import ValueInfoProto

from graphkit.analysis.inputs.declared import tensor_type
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitError, UsageError, no_such
from graphkit.ir import Graph, Value, format_shape
from graphkit.passes import options
from graphkit.passes.dynamic_batch.layout import STACKED, Layout
from graphkit.passes.dynamic_batch.planning import batched_values
from graphkit.passes.dynamic_batch.repeats import is_repeated
from graphkit.passes.dynamic_batch.tracing import Tracer
from graphkit.symbolic import Dim, symbols_of

Axes = int | Mapping[str, int | None]


def read_axes(given: object) -> Axes:
    """One axis for all inputs, or a mapping from an input to its axis or to `none`."""

    def axis(each: object) -> int | None:
        word = str(each).strip().lower()
        if word in ("none", "null", "false"):
            return None
        return -options.whole_number(word[1:]) if word.startswith("-") else options.whole_number(word)

    try:
        if isinstance(given, Mapping):
            return {str(name): axis(each) for name, each in given.items()}
        if (number := axis(given)) is not None:
            return number
    except ValueError:
        pass
    raise ValueError("an axis, or `input: axis` pairs, with `none` for an input that has no batch")


def batch_axes(graph: Graph, axes: Axes | None) -> dict[Value, int]:
    """The inputs that hold samples, each with its axis. The graph must be inferred."""
    by_name, default = ({}, axes) if isinstance(axes, int) else (axes or {}, 0)
    for name in by_name:
        if all(value.name != name for value in graph.required_inputs):
            raise no_such("input", name, [value.name for value in graph.required_inputs], "axes")
    found = {}
    for value in graph.required_inputs:
        axis = by_name.get(value.name, default)
        if axis is None or (value.dims == () and value.name not in by_name):
            continue
        if value.dims is None or value.is_optional:
            raise GraphkitError(
                f"the input {value.name!r} is no tensor of a known rank",
                hint="Give its shape with --shape, or mark it `none` in `axes`",
            )
        if not -value.rank <= axis < value.rank:
            raise UsageError(f"the input {value.name!r} is {format_shape(value.dims)}, so it has no axis {axis}")
        found[value] = axis % value.rank
    if not found:
        raise GraphkitError("no input has an axis for the batch")
    return found


def baked_batch(inputs: Mapping[Value, int]) -> int | None:
    """The batch that the model is fixed to, or None if every input leaves it open."""
    sizes = {size: value for value, axis in inputs.items() if isinstance(size := value.shape[axis], int)}
    if len(sizes) > 1 or 0 in sizes:
        listed = " and ".join(f"{size} in {value.name!r} {format_shape(value.dims)}" for size, value in sizes.items())
        raise GraphkitError(
            f"the inputs do not have one batch: it would be {listed}",
            hint="Say in `axes` where each input has its batch, as in `axes: {h0: 1, scale: none}`",
        )
    return next(iter(sizes), None)


def declare_size(value: Value, axis: int, size: Dim | str) -> None:
    """Change one size in a declaration, and keep the rest of it."""
    proto = ValueInfoProto()
    proto.CopyFrom(value.proto or proto)
    dim = tensor_type(proto.type).shape.dim[axis]
    if isinstance(size, int):
        dim.dim_value = size
    else:
        dim.dim_param = str(size)
    value.proto = proto


def name_open_batch(graph: Graph, name: str) -> bool:
    """Declare the inputs' open batch on the outputs, if it reaches each. Else a batch of 1 is baked in."""
    infer(graph)
    batched = batched_values(graph, graph.required_inputs)
    for value in graph.outputs:
        grown = {
            axis: size
            for axis, size in enumerate(value.dims or ())
            if any(symbol.name == name for symbol in symbols_of([size]))
        }
        # A Reshape to [1, -1] runs at any batch, but pours all samples into the one that it was written for.
        is_absorbed = bool(grown) and name not in map(str, grown.values()) and value.shape[0] == 1
        if value in batched and (is_absorbed or not grown):
            return False
        if grown and value.proto and len(tensor_type(value.proto.type).shape.dim) == value.rank:
            for axis, size in grown.items():
                declare_size(value, axis, size)
    graph.touch()
    return True


def arrange_outputs(graph: Graph, tracer: Tracer) -> None:
    """Bring each output into the layout that a caller expects: one whole sample after another along one axis."""
    edit, arranged = tracer.edit, {}
    given = batched_values(graph, [value for value in graph.inputs if value not in tracer.layouts])
    for value in dict.fromkeys(graph.outputs):
        edit.go_to(graph, None, value.producer)
        layout = None if value in given and value not in tracer.layouts else _output_layout(value, tracer)
        if layout is not None and layout != tracer.layouts.get(value):
            result = edit.add("Identity", [tracer.fitted(value, layout)], value.shape)
            name, result.proto, value.proto = value.name, value.proto, None
            graph.rename(value, graph.fresh_name(name))
            graph.rename(result, name)
            arranged[value], tracer.layouts[result] = result, layout
    graph.set_outputs(arranged.get(value, value) for value in graph.outputs)


def _output_layout(value: Value, tracer: Tracer) -> Layout | None:
    layout, baked = tracer.layouts.get(value), tracer.batch.baked
    if layout is None:  # An export's `zeros_like(x)` reads no sample, but has the batch.
        has_batch = len(value.dims or ()) > 1 and value.shape[0] == baked
        return Layout(0) if has_batch and is_repeated(value, Layout(0), tracer.batch) else None
    if baked > 1 or value.items is not None:
        return layout
    shape = value.shape
    if not layout.is_added and shape[layout.axis] == 1:
        return layout
    if 1 in shape[:-1] or shape == (1,):
        return Layout(shape.index(1))
    return Layout(0) if shape else STACKED


def declare_batch(graph: Graph, tracer: Tracer) -> None:
    """Declare the batch on the inputs and outputs, and drop the outdated shapes of the tensors between."""
    interface = {*graph.inputs, *graph.outputs}
    for value, layout in tracer.layouts.items():
        declared = tensor_type(value.proto.type) if value.proto else None
        if value in interface and value.items is None:
            shape = tracer.edit.shape(value)
            if declared is None or len(declared.shape.dim) != len(shape):
                graph.declare(value, value.dtype, [size if isinstance(size, int) else None for size in shape])
            declare_size(value, layout.axis, shape[layout.axis])
        elif value.proto is not None:
            proto = ValueInfoProto()
            proto.CopyFrom(value.proto)
            tensor_type(proto.type).ClearField("shape")
            value.proto = proto
    graph.touch()
