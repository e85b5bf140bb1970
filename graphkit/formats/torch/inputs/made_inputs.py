"""Tensors for `--shape`, `--dtype`, `--dim`, `--value` and `--inputs`."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from graphkit.analysis.inputs.spec import parse_shape
from graphkit.errors import UsageError, no_such
from graphkit.formats.torch.inputs.signature import Parameters
from graphkit.formats.torch.request import Request, by_input
from graphkit.symbolic import Dim, Symbol, parse, substituter, variable

_LARGE = 1 << 20  # elements of an input that is first tried without any, on the meta device
_INTEGER_INPUT = re.compile(r"\w*(input|token_type|position)_ids|(\w*decoder_)?attention_mask")  # transformers' names

# The numbers that are tried, one attempt after another, for a size that has only a name.
_TRIAL_BATCH = 2
_TRIAL_CHANNELS = (3, 16)
_TRIAL_SIDES = (224, 256, 32, 28, 384, 299, 512)
_TRIAL_LENGTHS = (21, 128, 8, 2, 1024, 3000, 16_000)
ATTEMPTS = len(_TRIAL_SIDES)


def with_elements(blank: Any) -> Any:
    """Make a real tensor like a meta one, with seeded random floats or with ones."""
    if blank.dtype.is_floating_point or blank.dtype.is_complex:
        return torch.rand(blank.shape, generator=torch.Generator().manual_seed(0)).to(blank.dtype)
    return torch.ones_like(blank, device="cpu")  # a token that every vocabulary has, and a mask that hides nothing


def _dtype_named(name: object) -> Any:
    choices = {key: item for key, item in vars(torch).items() if isinstance(item, torch.dtype)}
    text = str(name).removeprefix("torch.")
    if text not in choices:
        raise no_such("dtype", text, choices)
    return choices[text]


class InputMaker:
    def __init__(
        self, request: Request, parameters: Parameters, names: list[str], required: list[str], attempt: int
    ) -> None:
        options = (request.shapes, request.feeds, request.values, request.dtypes)
        extra = [name for option in options for name in option or () if name and parameters.takes_any_keyword]
        known = list(dict.fromkeys([*names, *parameters.keyword_only, *(request.kwargs or ()), *extra]))
        tensors = [name for name in required if name not in parameters.plain_types]
        self.shapes = by_input(request.shapes, known, tensors)
        self.feeds = by_input(request.feeds, known, tensors)
        self.values: dict[str, object] = by_input(request.values, known, tensors)
        self.dtypes = {name: _dtype_named(text) for name, text in by_input(request.dtypes, known, tensors).items()}
        self.dims = {name: str(formula) for name, formula in (request.dims or {}).items()}
        self.parameters, self.is_for_export, self.attempt = parameters, request.export, attempt
        self.usual_shapes = request.usual_shapes or {}
        self.made_up = [name for name in self.shapes if name not in self.feeds and name not in self.values]
        self.open_sizes: dict[str, dict[int, str]] = {}
        self._models: dict[str, Any] = {}  # tensors whose types and sizes stand in for those that are not given
        self.numbers: dict[str, int] = {}  # for the names that stay open
        self._symbols: dict[str, Symbol] = {}
        self._used: set[str] = set()

    def filled(self, given: Mapping[str, Any], like: Mapping[str, Any]) -> dict[str, Any]:
        """The `given` inputs, with those that the options add or replace."""
        self._models = {name: item for name, item in {**like, **given}.items() if torch.is_tensor(item)}
        inputs = {
            **given,
            **{name: given[name].to(dtype) for name, dtype in self.dtypes.items() if torch.is_tensor(given.get(name))},
            **{name: self._of_shape(name, parse_shape(spec)) for name, spec in self.shapes.items()},
        }
        for name, item in {**self.feeds, **self.values}.items():
            value, old = self._of_value(name, item), inputs.get(name)
            fills = name in self.values and torch.is_tensor(old) and torch.is_tensor(value) and not value.dim()
            if name in self.open_sizes and not fills and not self.is_for_export:
                problem = f"the input {name!r} is given with its elements, so its sizes cannot stay open"
                raise UsageError(problem, hint="Leave out its --shape")
            inputs[name] = torch.full_like(old, value.item(), device="cpu") if fills else value
        inputs |= {name: [inputs[name]] for name in self.parameters.lists if torch.is_tensor(inputs.get(name))}
        if unused := [name for name in self.dims if name not in self._used]:
            raise no_such("size", unused[0], sorted({*self._used, *self.numbers}))
        return inputs

    def _dtype(self, name: str, default: Any = None) -> Any:
        return self.dtypes.get(name, self._models[name].dtype if name in self._models else default)

    def _of_shape(self, name: str, formulas: list[str]) -> Any:
        shape = [
            self._size(name, axis, text, self._trial_size(name, axis, len(formulas)))
            for axis, text in enumerate(formulas)
        ]
        dtype = self._dtype(name, torch.int64 if _INTEGER_INPUT.fullmatch(name) else torch.float32)
        blank = torch.empty(shape, dtype=dtype, device="meta")
        return blank if blank.numel() > _LARGE and not self.is_for_export else with_elements(blank)

    def _of_array(self, name: str, data: Any) -> Any:
        try:
            tensor = data if isinstance(data, torch.Tensor) else torch.tensor(np.asarray(data))
        except TypeError:
            raise UsageError(f"the real input {name!r} is no array of numbers") from None
        return tensor.to(self._dtype(name, torch.float32 if tensor.dtype == torch.float64 else tensor.dtype))

    def _of_value(self, name: str, given: object) -> Any:
        plain_type = self.parameters.plain_types.get(name)
        if isinstance(given, str):
            words = given.strip("[]() ").lower().replace(",", " ").split()
            try:
                items = [word == "true" if word in ("true", "false") else _number(word) for word in words]
            except ValueError:
                raise UsageError(f"{given!r} is no value for the input {name!r}") from None
            given = items[0] if len(items) == 1 and not given.startswith("[") else items
        if plain_type is None:
            return self._of_array(name, given)
        given = given.item() if isinstance(given, np.ndarray) and given.size == 1 else given
        if not isinstance(given, int | float) or plain_type(given) != given:
            raise UsageError(f"{given!r} is no value for the input {name!r}, which is of type {plain_type.__name__}")
        return plain_type(given)

    def _size(self, name: str, axis: int, text: str, trial: int) -> int:
        """The number for one axis. A name that nothing settles stays open, and stands for `trial` meanwhile."""

        def lookup(symbol: str, within: tuple[str, ...] = ()) -> Dim:
            if symbol in within:
                raise UsageError(f"the sizes {', '.join(within)} are defined by one another")
            if symbol in self.dims:
                self._used.add(symbol)
                return parse(self.dims[symbol], lambda inner: lookup(inner, (*within, symbol)))
            self.numbers.setdefault(symbol, trial)
            return variable(self._symbols.setdefault(symbol, Symbol(symbol)))

        formula = parse(text, lookup)
        if not isinstance(formula, int):
            self.open_sizes.setdefault(name, {})[axis] = text if self.is_for_export else str(formula)
        size = int(substituter({symbol: self.numbers[each] for each, symbol in self._symbols.items()})(formula))
        if size < 0:
            raise UsageError(f"the given sizes make axis {axis} of the input {name!r} {size}")
        return size

    def _trial_size(self, name: str, axis: int, rank: int) -> int:
        """A size at which the model may run. It is never 1, which torch treats as a special case."""
        like = self._models[name].shape if name in self._models else self.usual_shapes.get(name, ())
        if len(like) == rank and self.attempt == 0 and like[axis] > 1:
            return int(like[axis])
        if self.is_for_export and self.attempt == 0:
            return _TRIAL_BATCH
        if rank >= 4 and axis > 0:
            return _TRIAL_SIDES[self.attempt] if axis >= rank - 2 else _TRIAL_CHANNELS[self.attempt % 2]
        # Different names get different sizes at first, lest the model take them for one.
        apart = len(self.numbers) if self.attempt == 0 else 0
        return _TRIAL_BATCH + apart if axis == 0 and rank > 1 else _TRIAL_LENGTHS[self.attempt] + 2 * apart


def _number(word: str) -> int | float:
    return int(word) if word.lstrip("+-").isdigit() else float(word)
