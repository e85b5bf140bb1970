"""Applies an InputSpec to a graph, without changing the graph."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TypeVar

from onnx import TensorShapeProto, ValueInfoProto

from graphkit.analysis.inputs.arrays import given_value, real_input
from graphkit.analysis.inputs.declared import formula_in, input_formulas, tensor_type
from graphkit.analysis.inputs.equations import Substitution, solve_names
from graphkit.analysis.inputs.spec import MAX_SIZE, InputSpec, Setting, spec_of
from graphkit.errors import GraphkitWarning, UsageError, no_such
from graphkit.ir import Array, Graph, Value
from graphkit.symbolic import Dim, Expr, read_syntax
from graphkit.symbolic.conditions import remaining

Given = TypeVar("Given")


def bind(graph: Graph, spec: InputSpec | None = None) -> Binding:
    """What `spec` means for a main graph. Without one, the graph's own applies."""
    spec = spec or spec_of(graph)
    return graph.model.recall("binding", spec) or graph.model.remember("binding", spec, Binding(graph, spec))


class Binding:
    """The declarations that a graph's tensors have under one specification, and the arrays of its inputs."""

    def __init__(self, graph: Graph, spec: InputSpec) -> None:
        self.graph, self.checked_spec = graph, spec.checked()
        self.inputs: dict[Value, ValueInfoProto] = {}  # the declarations that differ from the file's
        self.values: dict[Value, Array] = {}
        self.feeds: dict[str, Array] | None = None
        self.free_dims: dict[str, str] = {}  # formulas for the symbols that are no input's size
        self.known_dims: set[str] = set()
        self.settings: set[Setting] = set()  # what has been given, so that no default replaces it
        self.has_resized = False
        self.contradicts_file = False  # If so, no declared size within the graph can be trusted.
        self._names: dict[str, str] = {}
        self._substitution = Substitution(self._names)
        layer: InputSpec | None = spec
        while layer is not None:
            self._add(layer)
            layer = layer.defaults
        if graph.model.modules is not None and (self.contradicts_file or self.values or self.feeds is not None):
            raise UsageError(
                "this graph records the calls that a PyTorch model made for its inputs, so it fits no others",
                hint="Analyze the model itself with the new inputs",
            )
        table = graph.model.modules
        self.conditions = remaining(table.conditions, self._substitution.lookup) if table else []

    @property
    def is_pending(self) -> bool:
        """Whether `fix_inputs` would change the graph."""
        return bool(self.inputs or self.values)

    def formulas(self) -> dict[Value, list[str] | None]:
        return input_formulas(self.graph, self.inputs)

    def declaration(self, value: Value) -> ValueInfoProto | None:
        """What the file declares for any tensor, with the given sizes in it."""
        proto = value.proto
        if value.producer is None and value in self.inputs:
            return self.inputs[value]
        if proto is None or not (self._names or self.contradicts_file):
            return proto
        stored = tensor_type(proto.type).shape.dim
        is_inner = value.producer is not None or value.graph is not self.graph
        if self.contradicts_file and is_inner and (value.tensor is None or value.producer is not None):
            return _resized(value, proto, dict.fromkeys(range(len(stored)))) if stored else proto
        sizes = self._rebound([formula_in(str(dim.dim_param)) if dim.dim_param else "0" for dim in stored])
        return _resized(value, proto, sizes) if sizes else proto

    def _add(self, layer: InputSpec) -> None:
        """Apply what `layer` says about anything that is still open."""
        earlier = frozenset(self.settings)
        dims = {name: size for name, size in layer.dims.items() if ("dim", name) not in earlier}
        values = {v: given for v, given in self._by_input(layer.values, layer) if ("value", v.name) not in earlier}
        shapes = {v: shape for v, shape in self._by_input(layer.shapes, layer) if ("value", v.name) not in earlier}
        self.known_dims.update(layer.known_dims, _names_in(*shapes.values()))
        if layer.fixed is not None:
            self._add_fixed(layer, layer.fixed)
        elif layer.feeds is not None:
            self._add_feeds(layer, layer.feeds, shapes, {*values, *self.values})
        for value, present in self.formulas().items() if shapes and earlier else ():
            if value in shapes and present is not None and len(present) == len(shapes[value]):
                pairs = enumerate(zip(present, shapes[value], strict=True))
                shapes[value] = tuple(a if ("axis", value.name, axis) in earlier else b for axis, (a, b) in pairs)
        if shapes or dims:
            self._add_sizes(shapes, dims, layer)
        for value, given in values.items():
            self._add_value(value, given, layer)

    def _by_input(self, given: Mapping[str, Given], layer: InputSpec) -> list[tuple[Value, Given]]:
        if not given:
            return []
        if "" in given and layer.is_checked:  # The inputs that an edit has added since come after it.
            given = {name or self.graph.required_inputs[0].name: item for name, item in given.items()}
        inputs = [value for value in self.graph.required_inputs if value not in self.values]
        by_name = {value.proto.name: value for value in self.graph.inputs if value.proto and layer.is_checked}
        by_name |= {value.name: value for value in self.graph.inputs} | ({"": inputs[0]} if len(inputs) == 1 else {})
        for name in () if layer.is_checked else given:
            if not name and name not in by_name:
                names = ", ".join(repr(value.name) for value in inputs[:8]) or "none"
                raise UsageError(f"say which input is meant, as NAME=...; the model's inputs are {names}")
            if name not in by_name and ("value", name) not in self.settings:
                raise no_such("input", name, [value.name for value in inputs])
        return [(by_name[name], item) for name, item in given.items() if name in by_name]

    def _add_fixed(self, layer: InputSpec, fixed: frozenset[Setting]) -> None:
        """A layer that is part of the graph already brings only its real inputs and its history."""
        for name in self.free_dims:
            if ("dim", name) in fixed and name not in layer.dims:
                raise UsageError(
                    f"the size {name!r} has been written into this graph, so it cannot be given again",
                    hint="Load the model anew, or keep a `graph.copy()` from before",
                )
        if self.feeds is None and layer.feeds is not None and self._fit(layer.feeds):
            self.feeds = dict(layer.feeds)
        self.settings |= fixed
        self.has_resized = self.has_resized or layer.has_resized

    def _add_feeds(
        self, layer: InputSpec, given: Mapping[str, Array], shapes: dict[Value, tuple[str, ...]], skipped: set[Value]
    ) -> None:
        required = self.graph.required_inputs
        if len(required) == 1 and list(given) == ["arr_0"]:  # This is how np.savez names an unnamed array.
            given = {required[0].name: given["arr_0"]}
        feeds = {value: real_input(value, data) for value, data in self._by_input(given, layer) if value not in skipped}
        missing = [repr(value.name) for value in required if value not in feeds and value not in skipped]
        if missing and not layer.is_checked:
            raise UsageError(f"the real inputs lack {', '.join(missing[:8])}", hint="Add an array for each input")
        for value, data in feeds.items():
            shape = tuple(map(str, data.shape))
            if shapes.setdefault(value, shape) != shape:
                raise UsageError(
                    f"the shape given for {value.name!r} is not that of its real input, {list(data.shape)}"
                )
        by_name = {value.name: data for value, data in feeds.items()}
        if self.feeds is None and not missing and self._fit(by_name):
            self.feeds = by_name

    def _fit(self, feeds: Mapping[str, Array]) -> bool:
        """Whether real inputs from a default have the sizes that were asked for."""
        formulas = self.formulas()
        return all(
            ("axis", value.name, axis) not in self.settings or size == str(real)
            for value in self.inputs
            if value.name in feeds
            for axis, (size, real) in enumerate(zip(formulas[value] or (), feeds[value.name].shape, strict=False))
        )

    def _add_sizes(self, shapes: Mapping[Value, Sequence[str]], dims: Mapping[str, str], layer: InputSpec) -> None:
        def warn(message: str) -> None:
            if not layer.is_checked:
                warnings.warn(message, GraphkitWarning, stacklevel=2)

        formulas = self.formulas()
        self._names |= dims
        names = _names_in(*formulas.values(), *shapes.values())
        names |= _names_in([self._names[name] for name in names & self._names.keys()])
        self.free_dims = {name: size for name, size in (self.free_dims | dict(dims)).items() if name not in names}
        self.known_dims |= names
        self.contradicts_file = solve_names(formulas, shapes, self._names, warn) or self.contradicts_file
        self.settings.update(("dim", name) for name in self._names)
        known = self._substitution = Substitution(self._names)
        for name in names & self._names.keys():
            size = known.lookup(name)
            if isinstance(size, int) and not 0 <= size <= MAX_SIZE:
                raise UsageError(f"the size {name!r} cannot be {size}")
        for value, declared in formulas.items():
            sizes = (
                dict(enumerate(map(known.size, shapes[value]))) if value in shapes else self._rebound(declared or ())
            )
            if sizes or value in shapes:
                _check_against_stored(value, sizes)
                self.inputs[value] = _resized(value, self.inputs.get(value, value.proto), sizes)
                self.settings.update(("axis", value.name, axis) for axis in sizes)
                self.has_resized = True

    def _add_value(self, value: Value, given: object, layer: InputSpec) -> None:
        declaration = self.declaration(value)
        assert declaration is not None
        data, settles_sizes = given_value(declaration, given)
        if settles_sizes and value.tensor is None:
            self._add_sizes({value: [str(size) for size in data.shape]}, {}, layer)
        self.values[value], self.has_resized = data, True
        self.settings.add(("value", value.name))
        if self.feeds is not None:
            self.feeds.pop(value.name, None)

    def _rebound(self, formulas: Sequence[str]) -> dict[int, Dim]:
        """By axis, the new size for each formula that has a given name in it."""
        sizes = enumerate(map(self._substitution.rebound, formulas))
        return {axis: size for axis, size in sizes if size is not None}


def _names_in(*shapes: Sequence[str] | None) -> set[str]:
    return {name for shape in shapes for formula in shape or () for name in read_syntax(formula).names()}


def _check_against_stored(value: Value, sizes: Mapping[int, Dim]) -> None:
    """An input that is also an initializer is costed as it is stored, so it can have no other size."""
    stored = () if value.tensor is None else value.tensor.shape
    if any(isinstance(sizes.get(axis), int) and sizes[axis] != size for axis, size in enumerate(stored)):
        raise UsageError(f"the input {value.name!r} is a stored tensor of shape {list(stored)}; leave its sizes out")


def _resized(value: Value, old: ValueInfoProto | None, sizes: Mapping[int, Dim | None]) -> ValueInfoProto:
    """A new declaration with these sizes by axis, where None makes a size open."""
    proto = ValueInfoProto(name=value.name)
    if old is not None:
        proto.CopyFrom(old)
    shape = tensor_type(proto.type).shape
    shape.SetInParent()
    shape.dim.extend(TensorShapeProto.Dimension() for _ in range(len(sizes) - len(shape.dim)))
    for axis, size in sizes.items():
        if size is None:
            shape.dim[axis].ClearField("value")
        elif isinstance(size, Expr):
            shape.dim[axis].dim_param = str(size)
        elif 0 <= size <= MAX_SIZE:
            shape.dim[axis].dim_value = size
        elif value.producer is None:
            raise UsageError(f"the given sizes make axis {axis} of the input {value.name!r} {size}")
    return proto
