"""What a model's `forward` takes."""

import inspect
from typing import Any, NamedTuple

import torch

from graphkit.errors import ModelError


class Parameters(NamedTuple):
    positional: list[str]
    keyword_only: list[str]
    defaults: dict[str, Any]
    plain_types: dict[str, type]  # of those that take a number or a flag, not a tensor
    takes_any_keyword: bool = False
    lists: tuple[str, ...] = ()  # those that take a list of tensors, as detectors do


def parameters_of(module: Any) -> Parameters:
    if isinstance(module, torch.jit.ScriptModule):
        if not module._c._has_method("forward"):
            methods = ", ".join(module._c._method_names()) or "none"
            raise ModelError(f"the model has no forward method (it has: {methods}). Wrap it in a module that calls one")
        arguments = module.forward.schema.arguments[1:]
        kinds = {"int": int, "float": float, "bool": bool}
        types = {each.name: str(each.type).removeprefix("Optional[").removesuffix("]") for each in arguments}
        return Parameters(
            list(types),
            [],
            {each.name: each.default_value for each in arguments if each.has_default_value()},
            {name: kinds[kind] for name, kind in types.items() if kind in kinds},
            lists=tuple(name for name, kind in types.items() if kind == "List[Tensor]"),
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
