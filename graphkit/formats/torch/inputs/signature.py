"""What a model's `forward`, or a function, takes."""

import inspect
import re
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


def script_forward(module: Any, *, takes_tensor: bool = True) -> Any:
    """Find a ScriptModule's `forward`. A recurrent layer has one for a tensor, and one for a packed sequence."""
    names = module._c._method_names()
    for name in ("forward", "forward__0" if takes_tensor else "forward__1"):
        if name in names:
            return module._c._get_method(name)
    raise ModelError(
        f"the model has no forward, only {', '.join(names) or 'attributes'}", hint="Call it from a module's forward"
    )


def parameters_of(module: Any) -> Parameters:
    if isinstance(module, torch.jit.ScriptModule):
        arguments = script_forward(module).schema.arguments[1:]
        kinds = {"int": int, "float": float, "bool": bool}
        types = {each.name: re.sub(r"^Optional\[(.*)\]$", r"\1", str(each.type)) for each in arguments}
        return Parameters(
            list(types),
            [],
            {each.name: each.default_value for each in arguments if each.has_default_value()},
            {name: kinds[kind] for name, kind in types.items() if kind in kinds},
            lists=tuple(name for name, kind in types.items() if kind == "List[Tensor]"),
        )
    module = getattr(module, "_orig_mod", module)  # torch.compile's wrapper takes *args and **kwargs
    try:
        signature = inspect.signature(module.forward if isinstance(module, torch.nn.Module) else module)
    except ValueError:  # one of torch's own functions
        return Parameters([], [], {}, {})
    listed = list(signature.parameters.values())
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
