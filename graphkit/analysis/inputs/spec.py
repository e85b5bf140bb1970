"""What the user says about a model's inputs: `--shape`, `--dim`, `--value` and `--inputs`.

It is written into the inputs' declarations, so a model that is saved afterwards has it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from operator import index as as_integer

import numpy as np

from graphkit.analysis.inputs.bind import MAX_SIZE, declare_sizes
from graphkit.analysis.shapes.input_dims import input_formulas, is_number, tensor_type
from graphkit.errors import GraphkitError, UsageError, no_such
from graphkit.ir import Array, Graph, Value, dtypes
from graphkit.ops.values import MAX_ON_DEMAND
from graphkit.symbolic import Symbol, identifier, parse, read_syntax, variable

ShapeSpec = str | int | Sequence[int | str]


def parse_shape(spec: ShapeSpec) -> list[str]:
    """`1x3x8x8`, `1,3,8,8`, `[batch, 3]`, `[]` or a sequence, as one formula for each size."""
    if isinstance(spec, str):
        text = spec.strip()
        if text[:1] + text[-1:] in ("[]", "()"):
            text = text[1:-1].strip()
        elif not text:
            raise UsageError("a shape is empty; write [] for a scalar")
        is_crossed = re.fullmatch(r"-?\d+(\s*[xX\u00d7]\s*-?\d+)+", text)
        sizes = re.split(r"[xX\u00d7]" if is_crossed else r",(?![^(]*\))", text.removesuffix(",")) if text else []
    else:
        sizes = [str(size) for size in (spec if isinstance(spec, Sequence | np.ndarray) else [spec])]
    for size in sizes:
        try:
            number = parse(size, lambda name: variable(Symbol(name)))
        except GraphkitError:
            number = -1
        if isinstance(number, int) and not 0 <= number <= MAX_SIZE:
            raise UsageError(f"cannot read the shape {spec!r}; write it like 1x3x224x224 or batch,3,224,224")
    return [size.strip() for size in sizes]


def fix_inputs(
    graph: Graph,
    shapes: Mapping[str, ShapeSpec] | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    feeds: Mapping[str, Array] | None = None,
    *,
    as_defaults: bool = False,
) -> None:
    """The name `""` stands for a model's only input. Names in `dims` that no input has are left for the report.

    With `as_defaults`, whatever an earlier call has set stays as it is.
    """
    earlier = graph.model.given if as_defaults else set()
    dims = {name: size for name, size in (dims or {}).items() if ("dim", identifier(name.strip())) not in earlier}
    values = {name: given for name, given in (values or {}).items() if ("value", name) not in earlier}
    wanted = {
        _input_named(graph, name): parse_shape(spec)
        for name, spec in (shapes or {}).items()
        if ("value", name) not in earlier
    }
    graph.model.known_dims.update(n for sizes in wanted.values() for size in sizes for n in read_syntax(size).names())
    for value, present in input_formulas(graph).items() if wanted and earlier else ():
        for axis, formula in enumerate(present or ()):
            if axis < len(wanted.get(value, ())) and ("axis", value.name, axis) in earlier:
                wanted[value][axis] = formula
    if feeds is not None:
        graph.model.feeds = _checked_feeds(graph, feeds, skipped=values)
        for name, data in graph.model.feeds.items():
            value, shape = _input_named(graph, name), [str(size) for size in data.shape]
            if wanted.setdefault(value, shape) != shape:
                raise UsageError(f"the shape given for {name!r} is not that of its real input, {list(data.shape)}")
    bindings = {identifier(name.strip()): _binding(name, formula) for name, formula in dims.items()}
    if wanted or bindings:
        declare_sizes(graph, wanted, graph.model.dims | bindings)
    for name, given in values.items():
        _fix_value(graph, _input_named(graph, name), given)
    graph.model.given.update(("value", name) for name in values)


def _input_named(graph: Graph, name: str) -> Value:
    required = graph.required_inputs
    if not name:
        if len(required) != 1:
            names = ", ".join(repr(value.name) for value in required[:8]) or "none"
            raise UsageError(f"say which input is meant, as NAME=...; the model's inputs are {names}")
        return required[0]
    found = next((value for value in graph.inputs if value.name == name), None)
    if found is None:
        raise no_such("input", name, [value.name for value in required])
    return found


def _checked_feeds(graph: Graph, feeds: Mapping[str, Array], skipped: Mapping[str, object]) -> dict[str, Array]:
    if len(graph.required_inputs) == 1 and list(feeds) == ["arr_0"]:  # as np.savez names an unnamed array
        feeds = {graph.required_inputs[0].name: feeds["arr_0"]}
    checked = {}
    for name, data in feeds.items():
        value, data = _input_named(graph, name), np.asarray(data)
        dtype = dtypes.PLAIN.get(tensor_type(value.proto.type).elem_type) if value.proto is not None else None
        if dtype is not None and not np.can_cast(data.dtype, dtype, "same_kind") and data.dtype.kind not in "iu":
            raise UsageError(f"the real input {name!r} is {data.dtype}, but the model takes {dtype}")
        checked[name] = data if dtype is None else data.astype(dtype, copy=False)
    missing = [value.name for value in graph.required_inputs if value.name not in {*checked, *skipped}]
    if missing:
        raise UsageError(f"the real inputs lack {', '.join(map(repr, missing[:8]))}; add an array for each input")
    return {name: data for name, data in checked.items() if name not in skipped}


def _binding(name: str, formula: int | str) -> str:
    try:
        text = formula if isinstance(formula, str) else str(as_integer(formula))
    except TypeError:
        raise UsageError(f"the size {name!r} must be an integer or a formula, not {formula!r}") from None
    text = {"true": "1", "false": "0"}.get(text.strip().lower(), text)
    if name in read_syntax(text).names():
        raise UsageError(f"the size {name!r} cannot be a formula in itself")
    return text


def _words_in(text: str) -> object:
    """`7`, `1, 2`, `1 2` or `[[1, 2], [3, 4]]` as nested lists of words, for NumPy to convert without rounding."""
    text = text.lower().replace("true", "1").replace("false", "0").replace("(", "[").replace(")", "]")
    tokens = [each if each in "[]" else json.dumps(each) for each in re.findall(r"[\[\]]|[^\s,\[\]]+", text)]
    items = json.loads(f"[{','.join(tokens)}]".replace("[,", "[").replace(",]", "]"))
    return items[0] if len(items) == 1 else items


def _fix_value(graph: Graph, value: Value, given: object) -> None:
    assert value.proto is not None
    kind = value.proto.type.tensor_type
    if kind.elem_type not in dtypes.PLAIN:
        raise UsageError(f"the input {value.name!r} is no tensor of numbers, so it cannot be given a value")
    dtype = dtypes.PLAIN[kind.elem_type]
    shape = [dim.dim_value if is_number(dim) else -1 for dim in kind.shape.dim]
    try:
        items = np.asarray(_words_in(given) if isinstance(given, str) else given)
        numbers = items.astype(np.float64)
        data = items.astype(dtype if dtype.kind != "b" else np.int64).astype(dtype)
        if dtype.kind != "f" and not np.array_equal(data.astype(np.float64), numbers):
            raise ValueError
        if kind.HasField("shape") and data.size == 1 and np.prod(np.abs(shape), dtype=float) <= MAX_ON_DEMAND:
            data = np.full(np.abs(shape).astype(int), data.item(), dtype)
        elif kind.HasField("shape"):
            data = data.reshape(
                [a if b < 0 else b for a, b in zip(data.shape, shape, strict=True)]
                if data.ndim == len(shape)
                else shape
            )
    except (ValueError, TypeError, OverflowError, RecursionError):
        declared = ", ".join(input_formulas(graph)[value] or ())
        raise UsageError(f"{given!r} is no value for the input {value.name!r}, which is {dtype}[{declared}]") from None
    if -1 in shape and items.size != 1 and value.tensor is None:  # one number fills any shape, so it settles none
        declare_sizes(graph, {value: [str(size) for size in data.shape]}, dict(graph.model.dims))
    graph.inputs.remove(value)
    graph.store(value, data).proto = None
    graph.model.has_given_inputs = True
    if graph.model.feeds is not None:
        graph.model.feeds.pop(value.name, None)
