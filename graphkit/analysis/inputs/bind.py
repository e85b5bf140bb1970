"""Writes given sizes into the declarations of a model's inputs, and of the tensors that share their names."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache

from onnx import TensorShapeProto, ValueInfoProto

from graphkit.analysis.shapes.input_dims import formula_in, input_formulas, tensor_type
from graphkit.errors import GraphkitWarning, UsageError
from graphkit.ir import Graph, Value
from graphkit.symbolic import Dim, Expr, Symbol, parse, read_syntax, symbols_of, variable

MAX_SIZE = 2**63 - 1


class _Binder:
    """Evaluates formulas with some names bound."""

    def __init__(self, bindings: dict[str, str]) -> None:
        self.bindings = bindings
        self.known: dict[str, Dim] = {}
        self.open: list[str] = []
        self.rebound = cache(self._rebound)

    def size(self, formula: str) -> Dim:
        return parse(formula, self.lookup)

    def _rebound(self, formula: str) -> Dim | None:
        """None if it has no bound name."""
        return self.size(formula) if self.bindings.keys() & read_syntax(formula).names() else None

    def lookup(self, name: str) -> Dim:
        if name in self.open:
            raise UsageError(f"the sizes {', '.join(self.open)} are defined by one another")
        if name not in self.known:
            self.open.append(name)
            self.known[name] = self.size(self.bindings[name]) if name in self.bindings else variable(Symbol(name))
            self.open.pop()
        return self.known[name]


def declare_sizes(graph: Graph, wanted: dict[Value, list[str]], bindings: dict[str, str]) -> None:
    formulas = input_formulas(graph)
    names = {n for sizes in (*formulas.values(), *wanted.values()) for f in sizes or () for n in read_syntax(f).names()}
    names |= {n for name in names & bindings.keys() for n in read_syntax(bindings[name]).names()}
    graph.model.dims = {name: text for name, text in bindings.items() if name not in names}
    graph.model.known_dims.update(names)
    is_stale = _learn_names(formulas, wanted, bindings)
    graph.model.given.update(("dim", name) for name in bindings)
    binder = _Binder(bindings)
    for name in names & bindings.keys():
        size = binder.lookup(name)
        if isinstance(size, int) and not 0 <= size <= MAX_SIZE:
            raise UsageError(f"the size {name!r} cannot be {size}")
    for value, declared in formulas.items():
        if value in wanted:
            sizes = dict(enumerate(map(binder.size, wanted[value])))
            _rewrite(value, sizes, rank=len(sizes))
        else:
            sizes = _rebind(value, declared or [], binder)
        _check_against_stored(value, sizes)
        graph.model.given.update(("axis", value.name, axis) for axis in sizes)
    for value in (value for each in graph.graphs() for value in each.values() if value not in formulas):
        if value.proto is not None:
            stored = tensor_type(value.proto.type).shape.dim
            if is_stale and value.tensor is None and (value.producer is not None or value.graph is not graph):
                _rewrite(value, dict.fromkeys(range(len(stored))))
            else:
                _rebind(value, [formula_in(str(dim.dim_param)) if dim.dim_param else "0" for dim in stored], binder)
    graph.model.has_given_inputs = graph.model.has_given_inputs or bool(wanted or names & bindings.keys())
    graph.touch()


def _learn_names(
    formulas: Mapping[Value, list[str] | None], wanted: Mapping[Value, list[str]], bindings: dict[str, str]
) -> bool:
    """Bind the names that given shapes settle. Returns whether a shape overrides what the file stores."""
    is_stale, equations = False, []
    for value, sizes in wanted.items():
        declared = formulas.get(value)
        if declared is None:
            continue
        if len(declared) != len(sizes):
            stored = f"the input {value.name!r} is [{', '.join(declared)}]"
            raise UsageError(f"{stored}, so its shape needs {len(declared)} sizes, not {len(sizes)}")
        pairs = [(old, new) for old, new in zip(declared, sizes, strict=True) if old != new]
        equations += [(old, new) for old, new in pairs if not old.isdigit()]
        if any(old.isdigit() for old, _ in pairs):
            is_stale = True
            message = f"the input {value.name!r} is stored as [{', '.join(declared)}]; using [{', '.join(sizes)}]"
            warnings.warn(message, GraphkitWarning, stacklevel=4)
    explicit, new_names = set(bindings), {n for _, new in equations for n in read_syntax(new).names()}
    for old, new in sorted(equations, key=lambda equation: not equation[0].isidentifier()):
        binder = _Binder(bindings)
        rest = binder.size(old) - binder.size(new)
        unbound = [symbol for symbol in symbols_of([binder.size(old)]) if symbol.name not in new_names]
        if len(unbound) == 1 and unbound[0] not in symbols_of([rest - variable(unbound[0])]):
            bindings[unbound[0].name] = str(variable(unbound[0]) - rest)
        elif isinstance(rest, int) and rest:
            if old in explicit:
                raise UsageError(f"the size {old!r} is given as {bindings[old]}, but as {new} in a shape")
            is_stale = True
            message = f"the model names several sizes {old!r}, but they are given as {binder.size(old)} and as {new}"
            warnings.warn(message, GraphkitWarning, stacklevel=4)
    return is_stale


def _check_against_stored(value: Value, sizes: Mapping[int, Dim]) -> None:
    """An input that is also an initializer is costed as it is stored, so it can have no other size."""
    stored = () if value.tensor is None else value.tensor.shape
    if any(isinstance(sizes.get(axis), int) and sizes[axis] != size for axis, size in enumerate(stored)):
        raise UsageError(f"the input {value.name!r} is a stored tensor of shape {list(stored)}; leave its sizes out")


def _rebind(value: Value, formulas: Sequence[str], binder: _Binder) -> dict[int, Dim]:
    changes = {axis: size for axis, formula in enumerate(formulas) if (size := binder.rebound(formula)) is not None}
    if changes:
        _rewrite(value, changes)
    return changes


def _rewrite(value: Value, sizes: Mapping[int, Dim | None], rank: int | None = None) -> None:
    proto = ValueInfoProto(name=value.name)
    if value.proto is not None:
        proto.CopyFrom(value.proto)
    shape = tensor_type(proto.type).shape
    if rank is not None:
        shape.SetInParent()
        shape.dim.extend(TensorShapeProto.Dimension() for _ in range(rank - len(shape.dim)))
    for axis, size in sizes.items():
        if size is None:
            shape.dim[axis].ClearField("value")
        elif isinstance(size, Expr):
            shape.dim[axis].dim_param = str(size)
        elif 0 <= size <= MAX_SIZE:
            shape.dim[axis].dim_value = size
        elif value.producer is None:
            raise UsageError(f"the given sizes make axis {axis} of the input {value.name!r} {size}")
    value.proto = proto
