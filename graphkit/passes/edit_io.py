"""Edits a model's interface, and leaves what it computes alone.

before: y = Conv(x)                        x is float32[N, C, H, W]
after:  y = Conv(Transpose(Cast(image)))   image is uint8[N, H, W, C]
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto

from graphkit.analysis.inputs.spec import spec_of, update_spec
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unsupported, UsageError, no_such
from graphkit.ir import Array, Graph, Node, Value, dtypes
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ops.schema import schema_of
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Port, Run, option

_TYPES = dtypes.BY_NAME | {
    "fp16": dtypes.FLOAT16,
    "half": dtypes.FLOAT16,
    "bf16": dtypes.BFLOAT16,
    "fp32": dtypes.FLOAT,
}


def _by_name(given: object) -> Mapping[str, str]:
    entries: list[Any] = given if isinstance(given, list) else [given]
    try:
        return {options.text(name): options.text(each) for entry in entries for name, each in entry.items()}
    except (AttributeError, ValueError):
        raise ValueError("`name: value` pairs") from None


class _Edit(NamedTuple):
    """What becomes of one input or output."""

    name: str
    dtype: int | None
    permutation: list[int] | None  # from the model's own layout to channels-last

    @property
    def inverse(self) -> list[int] | None:
        return self.permutation and np.argsort(self.permutation).tolist()


@dataclass
class EditIo(Pass):
    """Rename or retype inputs and outputs, or make them channels-last."""

    channels_last: tuple[str, ...] = option((), options.names, "inputs and outputs whose axis 1 goes to the end")
    dtypes: Mapping[str, str] | None = option(None, _by_name, "new element types, such as {image: uint8}")
    rename: Mapping[str, str] | None = option(None, _by_name, "new names, such as {x: image}")

    def __post_init__(self) -> None:
        if not (self.channels_last or self.dtypes or self.rename):
            raise UsageError("it needs one of the options `channels_last`, `dtypes` and `rename`")

    def run(self, graph: Graph, run: Run) -> Outcome:
        edits = self._edits(graph)
        summary = "; ".join(_described(value, edit) for value, edit in list(edits.items())[:4])
        _convert_real_inputs(graph, edits)
        old_names = {value: value.name for value in named_elsewhere(graph)}
        _free_names(graph, edits)
        for value, edit in edits.items():
            if edit.dtype or edit.permutation:
                (_wrap_input if value in graph.inputs else _wrap_output)(graph, value, edit)
            else:
                graph.rename(value, edit.name)
        _rename_in_annotations(graph, {name: value.name for value, name in old_names.items() if name != value.name})
        more = f"; and {len(edits) - 4:,} more" if len(edits) > 4 else ""
        return Outcome(summary + more or "the inputs and outputs are as asked already")

    def intent(self, before: Graph, after: Graph) -> Intent:
        edits = self._edits(before).items()
        return Intent(
            inputs={v.name: _port(e.name, e.permutation) for v, e in edits if v in before.inputs},
            outputs={v.name: _port(e.name, e.inverse) for v, e in edits if v in before.outputs},
        )

    def _edits(self, graph: Graph) -> dict[Value, _Edit]:
        """Check all the options before anything is changed."""
        infer(graph)
        ports = {value.name: value for value in (*graph.required_inputs, *graph.overridable, *graph.outputs)}
        renames = dict(self.rename or {})
        if unknown := [name for name in renames if name not in ports]:
            raise no_such("input or output", unknown[0], ports)
        for name, count in Counter(renames.get(name, name) for name in ports).items():
            if count > 1 or not name:
                problem = f"two inputs or outputs would be named {name!r}" if name else "a new name is empty"
                raise UsageError(problem, hint="Choose another name")
        if graph.model.proto.training_info:
            raise Unsupported("the model has a training graph, which refers to its inputs and outputs by name")
        layouts = {name: _channels_last(ports[name]) for name in _matching(self.channels_last, ports)}
        types = {
            name: _new_type(ports[name], wanted)
            for pattern, wanted in (self.dtypes or {}).items()
            for name in _matching([pattern], ports)
        }
        edits = {v: _Edit(renames.get(name, name), types.get(name), layouts.get(name)) for name, v in ports.items()}
        return {value: edit for value, edit in edits.items() if edit != (value.name, None, None)}


def _matching(patterns: Iterable[str], ports: Mapping[str, Value]) -> list[str]:
    names: list[str] = []
    for pattern in patterns:
        found = [pattern] if pattern in ports else [name for name in ports if fnmatchcase(name, pattern)]
        if not found:
            raise no_such("input or output", pattern, ports)
        names += found
    return names


def _check_plain_tensor(value: Value, action: str) -> None:
    declared = value.proto.type.WhichOneof("value") if value.proto else None
    if value.items is not None or value.is_optional or declared not in (None, "tensor_type"):
        raise Unsupported(f"cannot {action}: it is not a plain tensor")
    if value.graph is not None and value in value.graph.overridable:
        raise Unsupported(
            f"cannot {action}: it has a default value",
            hint="`fold_constants: {freeze_initializers: true}` makes such inputs constants",
        )
    if not value.dtype:
        raise Unsupported(f"cannot {action}: its type is unknown, since {value.why_unknown}")


def _channels_last(value: Value) -> list[int]:
    action = f"make {value.name!r} channels-last"
    _check_plain_tensor(value, action)
    if value.dims is None:
        raise Unsupported(f"cannot {action}: its rank is unknown", hint="Give the inputs' shapes with --shape")
    if value.rank < 3:
        raise Unsupported(f"cannot {action}: it has rank {value.rank}, so no axis follows its channels")
    return [0, *range(2, value.rank), 1]


def _new_type(value: Value, wanted: str) -> int | None:
    dtype = _TYPES.get(wanted.strip().lower())
    if dtype is None:
        raise no_such("element type", wanted, dtypes.BY_NAME)
    if dtype == value.dtype and value.items is None:
        return None
    action = f"make {value.name!r} {dtypes.NAMES[dtype]}"
    _check_plain_tensor(value, action)
    assert value.graph is not None
    opset = value.graph.opsets.get("", 1)
    cast = schema_of("", "Cast", opset)
    for each in (value.dtype, dtype):
        if (
            opset < 6
            or cast is None
            or f"tensor({TensorProto.DataType.Name(each).lower()})" not in cast.inputs[0].types
        ):
            raise Unsupported(
                f"cannot {action}: Cast does not take {dtypes.NAMES[each]} at opset {opset}",
                hint="Choose another type, or put `convert_opset` first",
            )
    return dtype


def _described(value: Value, edit: _Edit) -> str:
    changes = (
        f"named {edit.name!r}" if edit.name != value.name else "",
        dtypes.NAMES[edit.dtype] if edit.dtype else "",
        "channels-last" if edit.permutation else "",
    )
    return f"{value.name!r} is now {', '.join(filter(None, changes))}"


def _port(name: str, permutation: list[int] | None) -> Port:
    return Port(name, partial(_transposed, permutation) if permutation else None)


def _transposed(permutation: list[int] | None, data: Array) -> Array:
    return np.ascontiguousarray(np.transpose(data, permutation)) if permutation else data


def _convert_real_inputs(graph: Graph, edits: Mapping[Value, _Edit]) -> None:
    if (feeds := spec_of(graph).feeds) is None:
        return
    by_name, converted = {value.name: edit for value, edit in edits.items()}, {}
    for name, data in feeds.items():
        edit = by_name.get(name, _Edit(name, None, None))
        retyped = data.astype(dtypes.to_numpy(edit.dtype)) if edit.dtype else data
        converted[edit.name] = _transposed(edit.permutation, retyped)
    update_spec(graph, feeds=MappingProxyType(converted))


def _free_names(graph: Graph, edits: Mapping[Value, _Edit]) -> None:
    """An inner tensor gives way to an input or output that takes its name. No new tensor gets such a name."""
    wanted = {edit.name for edit in edits.values()}
    for name in wanted:
        graph.fresh_name(name)
    for value in [value for each in graph.graphs() for value in each.values()]:
        if value.name in wanted and value not in edits:
            graph.rename(value, graph.fresh_name(value.name))


def _rename_in_annotations(graph: Graph, new_names: Mapping[str, str]) -> None:
    for each in graph.graphs() if new_names else ():
        if each.proto.quantization_annotation:
            each.proto = deepcopy(each.proto)  # The proto may be the caller's.
        for annotation in each.proto.quantization_annotation:
            annotation.tensor_name = new_names.get(annotation.tensor_name, annotation.tensor_name)
            for entry in annotation.quant_parameter_tensor_names:
                entry.value = new_names.get(entry.value, entry.value)


def _outer_value(graph: Graph, inner: Value, edit: _Edit) -> Value:
    """The new input or output. It takes over the declaration, with its doc string, metadata and names of sizes."""
    outer = Value(edit.name, graph)
    outer.proto = deepcopy(inner.proto) or ValueInfoProto()
    kind = outer.proto.type.tensor_type
    outer.proto.name, kind.elem_type = edit.name, edit.dtype or inner.dtype
    if edit.permutation and len(kind.shape.dim) == len(edit.permutation):
        sizes = [deepcopy(kind.shape.dim[axis]) for axis in edit.permutation]
        del kind.shape.dim[:]
        kind.shape.dim.extend(sizes)
    elif edit.permutation:
        kind.ClearField("shape")
    if inner.producer is None:
        inner.proto = None
    graph.rename(inner, graph.fresh_name(f"{inner.name}_inner"))
    graph.set_outputs(outer if value is inner else value for value in graph.outputs)
    graph.opsets.setdefault("", 13)
    return outer


def _wrap_input(graph: Graph, inner: Value, edit: _Edit) -> None:
    outer = _outer_value(graph, inner, edit)
    graph.set_graph_inputs([outer if value is inner else value for value in graph.inputs])
    nodes = {"Cast": {"to": edit.dtype and inner.dtype}, "Transpose": {"perm": edit.inverse}}
    _connect(graph, outer, inner, nodes, edit.name, before=next(iter(graph), None))


def _wrap_output(graph: Graph, inner: Value, edit: _Edit) -> None:
    nodes = {"Transpose": {"perm": edit.permutation}, "Cast": {"to": edit.dtype}}
    _connect(graph, inner, _outer_value(graph, inner, edit), nodes, edit.name, before=None)


def _connect(
    graph: Graph, source: Value, result: Value, nodes: Mapping[str, Any], label: str, before: Node | None
) -> None:
    """Compute `result` from `source` with these operators in a row, leaving out those whose attribute is None."""
    needed = [op for op, attrs in nodes.items() if None not in attrs.values()]
    for op in needed:
        outputs: int | list[Value] = [result] if op == needed[-1] else 1
        name = graph.fresh_name(f"{label}_{op}")
        source = graph.add(op, [source], nodes[op], outputs=outputs, name=name, before=before).output
