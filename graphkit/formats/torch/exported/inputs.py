"""The inputs of an exported program: the names of their dynamic sizes, and what the user may set them to."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from graphkit.analysis.inputs.spec import parse_shape
from graphkit.errors import UsageError
from graphkit.formats.torch.builder import dtype_named
from graphkit.formats.torch.exported.size_text import SizeReader
from graphkit.formats.torch.request import Request, by_input
from graphkit.ir import Shape, dtypes, format_shape
from graphkit.symbolic import Dim, Symbol, as_symbol, identifier, substituter, symbols_of

_EXPORT_AGAIN = "Export it again with other inputs, or with dynamic_shapes"


def name_sizes(inputs: Mapping[str, Shape]) -> None:
    """torch saves `Dim("batch")` as something like `s77`. It is named after its first input and axis instead."""
    named: set[Symbol] = set()
    for name, shape in inputs.items():
        for axis, symbol in enumerate(map(as_symbol, shape)):
            if symbol is not None and symbol not in named:
                symbol.name = identifier(f"{name}_{axis}")
                named.add(symbol)


def settled(
    request: Request,
    inputs: Mapping[str, Shape],
    types: Mapping[str, int],
    sizes: SizeReader,
    ranges: Mapping[str, Any],
) -> Request:
    """Check the request against what the program was exported for, and reduce it to `dims`."""
    if request.values:
        raise UsageError("an exported program's values were fixed when it was exported", hint=_EXPORT_AGAIN)
    names = list(inputs)
    for name, dtype in by_input(request.dtypes, names, names).items():
        if dtype_named(str(dtype)) != types[name]:
            raise UsageError(f"the input {name!r} was exported as {dtypes.NAMES.get(types[name])}", hint=_EXPORT_AGAIN)
    shapes = {name: parse_shape(spec) for name, spec in by_input(request.shapes, names, names).items()}
    shapes |= {name: parse_shape(np.shape(data)) for name, data in by_input(request.feeds, names, names).items()}
    renamed = {old: symbol.name for old, symbol in sizes.symbols.items()}
    dims = {renamed.get(name, name): str(formula) for name, formula in (request.dims or {}).items()}
    for name, wanted in shapes.items():
        problem = (
            f"the input {name!r} was exported as {format_shape(inputs[name])}, so it cannot be [{', '.join(wanted)}]"
        )
        if len(wanted) != len(inputs[name]):
            raise UsageError(problem, hint=_EXPORT_AGAIN)
        for size, text in zip(inputs[name], wanted, strict=True):
            if str(size) != text and not _bind(size, text, dims):
                raise UsageError(f"{problem}{_given_sizes(size, dims)}", hint=_EXPORT_AGAIN)
    for old, name in renamed.items():
        text = dims.get(name, "")
        if (text := dims.get(text, text)).isdigit():
            sizes.numbers[name] = int(text)
            _check_range(name, int(text), ranges.get(old) or {})
    return Request(dims=dims)


def _bind(size: Dim, text: str, dims: dict[str, str]) -> bool:
    """Solve `size == text` for its symbol. torch allows an input's size to be `a * symbol + b`."""
    symbols = symbols_of([size])
    if len(symbols) != 1:
        return isinstance(size, int) and dims.get(text) == str(size)
    offset, at_one = (int(substituter({symbols[0]: point})(size)) for point in (0, 1))
    slope = at_one - offset
    if text.isdigit():
        if not slope or (int(text) - offset) % slope:
            return False
        text = str((int(text) - offset) // slope)
    elif (slope, offset) != (1, 0):
        text = f"({text} - {offset}) // {slope}"
    return dims.setdefault(symbols[0].name, text) == text


def _given_sizes(size: Dim, dims: Mapping[str, str]) -> str:
    return "".join(f" when {each.name} is {dims[each.name]}" for each in symbols_of([size]) if each.name in dims)


def _check_range(name: str, size: int, limits: Mapping[str, Any]) -> None:
    low, high = limits.get("min_val") or 0, limits.get("max_val") or inf
    low = low if low > 2 else 0  # torch writes 2 for a size that may also be 0 or 1
    if not low <= size <= high:
        allowed = f"at least {low}" if size < low else f"at most {high}"
        raise UsageError(f"the size {name!r} cannot be {size}: the program was exported for {allowed}")
