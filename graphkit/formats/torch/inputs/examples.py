"""The arguments to call a model with: the user's own, or tensors made to the shapes that were given."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from graphkit.errors import GraphkitWarning, UsageError, no_such, on_command_line
from graphkit.formats.torch.eager.snapshot import tensors_in
from graphkit.formats.torch.inputs.made_inputs import InputMaker, with_elements
from graphkit.formats.torch.inputs.signature import Parameters, parameters_of
from graphkit.formats.torch.inputs.traced import traced_inputs
from graphkit.formats.torch.request import Request

DICT_HINT = "The dict was passed as one argument. To pass its items by name, give it as kwargs="


class Example(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: list[str]  # the names of the parameters that `args` fill
    made_up: list[str]  # the inputs whose elements are arbitrary
    open_sizes: dict[str, dict[int, str]]  # the formulas of the sizes that stay open, by input and axis
    numbers: Mapping[str, int] = {}  # what the names in those formulas stand for in these arguments

    @property
    def by_name(self) -> dict[str, Any]:
        return dict(zip(self.names, self.args, strict=True)) | self.kwargs

    def made_real(self) -> Example | None:
        """Fill the large inputs that were made up on the meta device. Return None if there are none."""
        blanks = {
            id(each)
            for name, each in tensors_in(self.by_name).items()
            if name.split(".")[0] in self.made_up and each.is_meta
        }
        if not blanks:
            return None
        return self.mapped(lambda tensor: with_elements(tensor) if id(tensor) in blanks else tensor)

    def with_inputs(self, inputs: Mapping[str, Any]) -> Example:
        """Return a copy in which these inputs replace the arguments of the same names."""
        args = tuple(inputs.get(name, item) for name, item in zip(self.names, self.args, strict=True))
        return self._replace(args=args, kwargs={name: inputs.get(name, item) for name, item in self.kwargs.items()})

    def mapped(self, change: Callable[[Any], Any]) -> Example:
        """Return a copy with `change` applied to each tensor in the arguments, also inside lists and dicts."""
        args, kwargs = tree_map_only(torch.Tensor, change, (self.args, self.kwargs))
        return self._replace(args=args, kwargs=kwargs)


def example_for(module: Any, request: Request, saved_inputs: list[Any], attempt: int = 0) -> Example:
    """Each `attempt` tries other numbers for the sizes that stay open."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    parameters, (args, kwargs) = parameters_of(module), _own_arguments(request)
    names = parameters.positional + [f"input_{index}" for index in range(len(parameters.positional), len(args))]
    if not names and (request.shapes or request.feeds) and not parameters.takes_any_keyword:  # forward(*args)
        names = [name or "input" for name in request.shapes or request.feeds or ()]
    required = [name for name in names + parameters.keyword_only if name not in parameters.defaults]
    if isinstance(request.args, list) and len(required) > 1 and not kwargs:
        args = tuple(request.args)
    given = dict(zip(names, args, strict=False)) | kwargs
    traced = traced_inputs(module, saved_inputs) if is_script else {}

    maker = InputMaker(request, parameters, names, required, attempt)
    filled = maker.filled(given or traced, like=traced)
    if missing := [name for name in required if name not in filled]:
        raise _lacking(missing, parameters, args)
    _warn_of_other_shapes(filled, traced)
    made_up = maker.made_up + [name for name in traced if saved_inputs and filled[name] is traced[name]]
    count = len(args)
    if is_script:  # which takes every argument by position
        if unknown := [name for name in filled if name not in names]:
            raise no_such("input", unknown[0], names)
        filled, kwargs = parameters.defaults | filled, {}
    while count < len(names) and names[count] in filled and names[count] not in kwargs:
        count += 1
    keywords = {name: item for name, item in filled.items() if name not in names[:count] or name in kwargs}
    positional = tuple(filled[name] for name in names[:count])
    return Example(positional, keywords, names[:count], made_up, maker.open_sizes, maker.numbers)


def _own_arguments(request: Request) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(request.kwargs, Mapping | None):
        raise UsageError(f"kwargs must be a dict, not a {type(request.kwargs).__name__}; put all inputs in one tuple")
    args = () if request.args is None else request.args
    return args if type(args) is tuple else (args,), dict(request.kwargs or {})  # a named tuple is one argument


def _warn_of_other_shapes(inputs: Mapping[str, Any], traced: Mapping[str, Any]) -> None:
    for name, old in traced.items():
        if torch.is_tensor(old) and torch.is_tensor(inputs[name]) and old.shape != inputs[name].shape:
            problem = f"{name!r} was traced with {list(old.shape)}, and a trace may keep sizes and branches of that run"
            warnings.warn(problem, GraphkitWarning, stacklevel=6)


def _lacking(names: list[str], parameters: Parameters, args: tuple[Any, ...]) -> UsageError:
    problem = f"the model needs {', '.join(map(repr, names))} to run, and does not say of what shape"
    if is_one_dict(args):
        return UsageError(problem, hint=DICT_HINT)
    tensors = [name for name in names if name not in parameters.plain_types]
    shapes = [f"--shape {name}={'1x128' if name.endswith(('ids', 'mask')) else '1x3x224x224'}" for name in tensors]
    values = [f"--value {name}=1" for name in names if name in parameters.plain_types]
    example = "" if on_command_line.get() else ", or as examples: graphkit.analyze(model, (example, ...))"
    return UsageError(problem, hint=f"Give that like {' '.join(shapes + values)}{example}")


def is_one_dict(args: tuple[Any, ...]) -> bool:
    """Whether the only argument is a mapping, as when a tokenizer's result is passed as `args`."""
    return len(args) == 1 and isinstance(args[0], Mapping)
