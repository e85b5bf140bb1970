"""How exporters spell a module's path in the names and metadata that they write."""

import ast
import re
from functools import lru_cache
from itertools import accumulate

_WEIGHT = re.compile(r"([\w.-]+)\.(?:\w+_)?(?:weight|bias|gamma|beta|running_mean|running_var)\w*")
_NO_STACK = "_empty_nn_module_stack"  # what torch.export writes for a node that it made itself
_INDICES = re.compile(r"(\.\d+)+(_\d+)?")


@lru_cache(maxsize=4096)
def scopes_of(module: str) -> tuple[str, ...]:
    """A module's path, after those of the modules around it: `a.b` gives `a` and `a.b`."""
    return tuple(accumulate(module.split("."), "{}.{}".format)) if module else ()


def scope_of(name: str) -> str | None:
    """All but the last part of a name such as `/encoder/layer.0/MatMul`; None if it has one part only."""
    first = name.partition(";")[0]  # TensorFlow Lite joins the names of fused nodes
    scope, slash, _ = first.rpartition("/")
    return scope if slash else None


def module_from_name(name: str) -> str:
    """The dotted path in a node's or tensor's name, or nothing."""
    return module_from_scope(scope_of(name) or "")


@lru_cache(maxsize=4096)
def module_from_scope(scope: str) -> str:
    """PyTorch names a numbered child after its container: `/block/block.2/fc` is `block.2.fc`."""
    parts = [part for part in scope.split("/") if part]
    path = [
        part[len(outer) :] if outer and part.startswith(outer) and _INDICES.fullmatch(part, len(outer)) else part
        for outer, part in zip(["", *parts], parts, strict=False)
    ]
    return ".".join(atom for part in path for atom in part.split(".") if atom)


def module_from_name_scopes(text: str) -> str | None:
    """torch.export lists the modules on the stack, then the call: `['', 'layer1', 'layer1.0', 'relu_3']`."""
    modules, comma, _ = text.rpartition(", ")
    return _last_listed(f"{modules}]") if comma else None


@lru_cache(maxsize=4096)
def _last_listed(text: str) -> str | None:
    try:
        names = ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return None
    last = names[-1] if isinstance(names, list) and names else None
    return last if isinstance(last, str) and not last.startswith(_NO_STACK) else None


def module_from_weight(name: str) -> str | None:
    """The owner of a tensor that is named as in a `state_dict`: `layer1.0.conv1.weight`."""
    match = _WEIGHT.fullmatch(name)
    return match[1] if match else None
