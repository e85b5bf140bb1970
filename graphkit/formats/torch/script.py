"""TorchScript: loading it, and running it so that the recorder learns which module each call is in.

A ScriptModule takes no hooks, and its graph forgets the modules once it is inlined. So its methods are inlined here,
with a marker before and after each module's `forward`, and torch's interpreter runs the result unoptimized.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from graphkit.errors import ModelError
from graphkit.formats.torch.archive import Archive
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.recorder import SCOPE_MARKER

_FORWARD = re.compile(r"forward(\d+|__\d+)?")  # a trace numbers the calls of a module, and a script its overloads


def load_script(archive: Archive) -> Any:
    code = (archive.read(name) for name in archive.names if name.startswith("code/") and name.endswith(".py"))
    if any(b"ops.torchvision" in text for text in code):
        register_torchvision()
    is_traced = "traced_inputs.pkl" in archive.names
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            module = torch.jit.load(archive.path, map_location="cpu", _restore_shapes=is_traced)
    except Exception as error:
        if missing := re.search(r"Unknown builtin op: (\w+::\w+)", str(error)):
            raise ModelError(
                f"{archive.path} uses the operator {missing[1]}, which torch does not have. "
                "Import its library in Python, then call graphkit.analyze"
            ) from error
        raise ModelError(f"torch cannot load {archive.path}: {in_brief(error)}. Save or copy it again") from error
    return module


def register_torchvision() -> None:
    if find_spec("torchvision"):
        import_module("torchvision")


def check_forward(module: Any) -> None:
    if not module._c._has_method("forward"):
        methods = ", ".join(module._c._method_names()) or "none"
        raise ModelError(f"the model has no forward method (it has: {methods}). Wrap it in a module that calls one")


def traced_inputs(module: Any) -> dict[str, Any]:
    """Tensors like those that a module was traced with. A scripted module has none."""
    check_forward(module)
    names = [argument.name for argument in module.forward.schema.arguments[1:]]
    made = [_like(value.type()) for value in list(module.graph.inputs())[1:]]
    return {name: item for name, item in zip(names, made, strict=True) if item is not None}


def _like(kind: Any) -> Any:
    if kind.kind() == "TupleType":
        items = [_like(inner) for inner in kind.elements()]
        return None if any(item is None for item in items) else tuple(items)
    if kind.kind() != "TensorType" or kind.sizes() is None or kind.dtype() is None:
        return None
    return torch.ones(kind.sizes(), dtype=kind.dtype())


def is_frozen(module: Any) -> bool:
    """Freezing turns weights into constants, and drops the `training` flag with them."""
    return isinstance(module, torch.jit.ScriptModule) and not module._c.hasattr("training")


def run_marked(module: Any, name: str, aliases: Mapping[str, str], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Call the `forward` of the ScriptModule whose dotted name is `name`."""
    _define_marker()
    rest = module.forward.schema.arguments[1 + len(args) :]
    unexpected = set(kwargs) - {each.name for each in rest}
    if unexpected or any(each.name not in kwargs and not each.has_default_value() for each in rest):
        raise TypeError(f"the arguments do not fit {module.forward.schema}")
    filled = [kwargs.get(each.name, each.default_value) for each in rest]
    # With gradients on, scripted attention avoids its fused path, as the recorded Python does.
    with torch.jit.optimized_execution(False), torch.enable_grad():
        graph = _marked(module._c, "forward", name, aliases)
        torch._C._jit_pass_inline(graph)
        return _interpret(graph, module, [*args, *filled])


def _interpret(graph: Any, module: Any, args: list[Any]) -> Any:
    function = torch._C._create_function_from_graph("forward", graph)
    return function(module._c, *args)


@cache
def _define_marker() -> Any:
    library, name = SCOPE_MARKER.split("::")
    registration = torch.library.Library(library, "FRAGMENT")
    registration.define(f"{name}(str? module) -> ()", alias_analysis="CONSERVATIVE")
    registration.impl(name, lambda module: None, "CompositeExplicitAutograd")
    return registration  # the operator lasts as long as this does


def _marked(module: Any, method: str, name: str, aliases: Mapping[str, str]) -> Any:
    """A copy of a method's graph with the methods of submodules inlined."""
    graph = module._get_method(method).graph.copy()
    owners = {next(graph.inputs()).unique(): (module, name)}
    for node in list(_nodes(graph)):
        if node.kind() not in ("prim::GetAttr", "prim::CallMethod") or node.inputsAt(0).unique() not in owners:
            continue
        owner, path = owners[node.inputsAt(0).unique()]
        if node.kind() == "prim::GetAttr":
            child = f"{path}.{node.s('name')}" if path else node.s("name")
            if child in aliases:
                owners[node.output().unique()] = owner.getattr(node.s("name")), child
            continue
        is_forward = owner is not module and _FORWARD.fullmatch(node.s("name"))
        if is_forward:
            _marker(graph, node, aliases[path])
            _marker(graph, node, None).moveAfter(node)
        if node.inputsAt(0).type().kind() == "ClassType":  # a call through an interface cannot be inlined
            with graph.insert_point_guard(node):
                results = graph.insertGraph(_marked(owner, node.s("name"), path, aliases), list(node.inputs()))
            for old, new in zip(node.outputs(), results, strict=True):
                old.replaceAllUsesWith(new)
            node.destroy()
    return graph


def _marker(graph: Any, before: Any, module: str | None) -> Any:
    with graph.insert_point_guard(before):
        return graph.insertNode(graph.create(SCOPE_MARKER, [graph.insertConstant(module)], 0))


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)
