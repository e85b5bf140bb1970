"""The arguments to call a model with: the user's own, or tensors made to the shapes that were given."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from graphkit.analysis.given import parse_shape
from graphkit.errors import UsageError, no_such
from graphkit.formats.torch.request import Request, by_input
from graphkit.formats.torch.script import traced_inputs
from graphkit.symbolic import parse

_OPEN_SIZE = 2  # for a named size that nothing settles; torch takes a size of 1 to be fixed


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: list[str]  # of `args`
    made_up: list[str]  # the inputs whose elements are arbitrary
    open_sizes: dict[str, dict[int, str]]  # the formulas of the sizes that an export leaves dynamic, by input and axis

    @property
    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.names, self.args, strict=True)) | self.kwargs


class Parameters(NamedTuple):
    """Of a model's `forward`."""

    positional: list[str]
    keyword_only: list[str]
    defaults: dict[str, Any]
    plain_types: dict[str, type]  # of those that take a number or a flag, not a tensor
    takes_any_keyword: bool = False


def parameters_of(module: Any) -> Parameters:
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]
        kinds = {"int": int, "float": float, "bool": bool}
        types = {each.name: str(each.type).removeprefix("Optional[").removesuffix("]") for each in arguments}
        return Parameters(
            list(types),
            [],
            {each.name: each.default_value for each in arguments if each.has_default_value()},
            {name: kinds[kind] for name, kind in types.items() if kind in kinds},
        )
    listed = list(inspect.signature(module.forward).parameters.values())
    defaults = {each.name: each.default for each in listed if each.default is not each.empty}
    hints = {each.name: type(defaults[each.name]) if each.name in defaults else each.annotation for each in listed}
    positional = [each.name for each in listed if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return Parameters(
        positional,
        [each.name for each in listed if each.kind == each.KEYWORD_ONLY],
        defaults,
        {name: hint for name, hint in hints.items() if hint in (int, float, bool)},
        any(each.kind == each.VAR_KEYWORD for each in listed),
    )


def example_for(module: Any, request: Request) -> Example:
    is_script = isinstance(module, torch.jit.ScriptModule)  # which takes every argument by position
    traced = traced_inputs(module) if is_script else {}
    parameters = parameters_of(module)
    args = () if request.args is None else request.args if isinstance(request.args, tuple) else (request.args,)
    if not isinstance(request.kwargs, Mapping | None):
        raise UsageError(f"kwargs must be a dict, not a {type(request.kwargs).__name__}; put all inputs in one tuple")
    kwargs = dict(request.kwargs or {})
    names = parameters.positional + [f"input_{index}" for index in range(len(parameters.positional), len(args))]
    required = [name for name in names + parameters.keyword_only if name not in parameters.defaults]
    if isinstance(request.args, list) and len(required) > 1 and not kwargs:
        args = tuple(request.args)
    given = dict(zip(names, args, strict=False)) | kwargs
    options = (request.shapes, request.feeds, request.values, request.dtypes)
    if not names and any("" in (option or ()) for option in options):  # forward(*args)
        names, required = ["input"], ["input"]
    extra = [name for option in options for name in option or () if name and parameters.takes_any_keyword]
    known = list(dict.fromkeys([*names, *parameters.keyword_only, *kwargs, *extra]))
    tensors = [name for name in required if name not in parameters.plain_types]
    shapes, feeds, values, dtypes = (by_input(option, known, tensors) for option in options)

    maker = _Maker(request, {name: _dtype_named(text) for name, text in dtypes.items()}, {**traced, **given})
    made = {} if given else {name: maker.retyped(name) for name in traced}
    made |= {name: maker.retyped(name) for name in dtypes if name in given}
    made |= {name: maker.of_shape(name, parse_shape(spec)) for name, spec in shapes.items()}
    made |= {name: maker.of_array(name, data) for name, data in feeds.items()}
    made |= {name: maker.of_value(name, item, parameters.plain_types.get(name)) for name, item in values.items()}
    maker.check_dims()
    if missing := [name for name in required if name not in given and name not in made]:
        raise UsageError(_lacking(missing, parameters))

    filled = parameters.defaults | given | made
    count = len(names) if is_script else len(args)
    while count < len(names) and names[count] in made and names[count] not in kwargs:
        count += 1
    keywords = {name: item for name, item in (given | made).items() if name not in names[:count] or name in kwargs}
    if is_script and (unknown := [name for name in keywords if name not in names]):
        raise no_such("input", unknown[0], names)
    made_up = [name for name in made if name not in {*feeds, *values} and (name in shapes or name not in given)]
    positional = tuple(filled[name] for name in names[:count])
    return Example(positional, {} if is_script else keywords, names[:count], made_up, maker.open_sizes)


def _lacking(names: list[str], parameters: Parameters) -> str:
    options = (
        f"--value {name}=1" if name in parameters.plain_types else f"--shape {name}=1x3x224x224" for name in names
    )
    return (
        f"the model needs {', '.join(map(repr, names))} to run, and does not say of what shape. "
        f"Give that like {' '.join(options)}, or in Python as graphkit.analyze(model, (example, ...))"
    )


def _dtype_named(name: object) -> Any:
    choices = {key: item for key, item in vars(torch).items() if isinstance(item, torch.dtype)}
    text = str(name).removeprefix("torch.")
    if text not in choices:
        raise no_such("dtype", text, choices)
    return choices[text]


class _Maker:
    def __init__(self, request: Request, dtypes: Mapping[str, Any], models: Mapping[str, Any]) -> None:
        self.dims = {name: str(formula) for name, formula in (request.dims or {}).items()}
        self.may_stay_open = request.export
        self.dtypes = dtypes
        self.models = {name: item for name, item in models.items() if isinstance(item, torch.Tensor)}
        self.others = models
        self.open_sizes: dict[str, dict[int, str]] = {}
        self.unbound: dict[str, int] = {}
        self.used: set[str] = set()
        self.generator = torch.Generator().manual_seed(0)

    def dtype(self, name: str, default: Any = None) -> Any:
        return self.dtypes.get(name, self.models[name].dtype if name in self.models else default)

    def retyped(self, name: str) -> Any:
        return self.models[name].to(self.dtype(name)) if name in self.models else self.others[name]

    def of_shape(self, name: str, formulas: list[str]) -> Any:
        like = self.models[name].shape if name in self.models and self.models[name].dim() == len(formulas) else None
        shape = [self._size(name, axis, text, like[axis] if like else _OPEN_SIZE) for axis, text in enumerate(formulas)]
        dtype = self.dtype(name, torch.float32)
        if dtype.is_floating_point or dtype.is_complex:
            return torch.rand(shape, generator=self.generator).to(dtype)
        return torch.ones(shape, dtype=dtype)  # a token that every vocabulary has, and a mask that hides nothing

    def of_array(self, name: str, data: Any) -> Any:
        try:
            tensor = data if isinstance(data, torch.Tensor) else torch.tensor(np.asarray(data))
        except TypeError:
            raise UsageError(f"the real input {name!r} is no array of numbers") from None
        return tensor.to(self.dtype(name, torch.float32 if tensor.dtype == torch.float64 else tensor.dtype))

    def of_value(self, name: str, given: object, plain_type: type | None) -> Any:
        if isinstance(given, str):
            words = given.strip("[]() ").lower().replace(",", " ").split()
            try:
                items = [word == "true" if word in ("true", "false") else _number(word) for word in words]
            except ValueError:
                raise UsageError(f"{given!r} is no value for the input {name!r}") from None
            given = items[0] if len(items) == 1 and not given.startswith("[") else items
        return self.of_array(name, given) if plain_type is None else plain_type(given)

    def check_dims(self) -> None:
        for name in self.dims:
            if name not in self.used:
                raise no_such("size", name, sorted(self.used))

    def _size(self, name: str, axis: int, formula: str, fallback: int) -> int:
        def lookup(symbol: str, within: tuple[str, ...] = ()) -> Any:
            self.used.add(symbol)
            if symbol in within:
                raise UsageError(f"the sizes {', '.join(within)} are defined by one another")
            if symbol in self.dims:
                return parse(self.dims[symbol], lambda inner: lookup(inner, (*within, symbol)))
            if not self.may_stay_open:
                raise UsageError(
                    f"a PyTorch model is costed by running it, so {symbol!r} needs a number: add --dim {symbol}=1. "
                    "For formulas, cost a .pt2 file that was exported with dynamic_shapes"
                )
            self.open_sizes.setdefault(name, {})[axis] = formula
            return self.unbound.setdefault(symbol, max(fallback, _OPEN_SIZE))

        size = int(parse(formula, lookup))
        if size < 0:
            raise UsageError(f"the given sizes make axis {axis} of the input {name!r} {size}")
        return size


def _number(word: str) -> int | float:
    return int(word) if word.lstrip("+-").isdigit() else float(word)
