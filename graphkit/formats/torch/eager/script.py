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
from graphkit.formats.torch.eager.recorder import SCOPE_MARKER
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.inputs.signature import script_forward

_FORWARD = re.compile(r"forward(\d+|__\d+)?")  # a trace numbers the calls of a module, and a script its overloads
_UNSEEN = re.compile(r"prim::(mkldnn_|MKLDNN|TensorExpr|FusionGroup|oneDNN)")


def load_script(archive: Archive) -> Any:
    code = (archive.read(name) for name in archive.names if name.startswith("code/") and name.endswith(".py"))
    if any(b"ops.torchvision" in text for text in code):
        register_torchvision()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that TorchScript is deprecated
            module = torch.jit.load(archive.path, map_location="cpu")
    except Exception as error:
        if missing := re.search(r"Unknown builtin op: (\w+::\w+)", str(error)):
            raise ModelError(
                f"{archive.path} uses the operator {missing[1]}, which torch does not have",
                hint="Import its library in Python, then call graphkit.analyze",
            ) from error
        raise ModelError(
            f"torch cannot load {archive.path}: {in_brief(error)}", hint="Save or copy it again"
        ) from error
    return module


def register_torchvision() -> None:
    if find_spec("torchvision"):
        import_module("torchvision")


def is_frozen(module: Any) -> bool:
    """Freezing turns weights into constants, and drops the `training` flag with them."""
    return isinstance(module, torch.jit.ScriptModule) and not module._c.hasattr("training")


def run_marked(module: Any, name: str, aliases: Mapping[str, str], args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Call the `forward` of the ScriptModule whose dotted name is `name`."""
    _define_marker()
    forward = script_forward(module, takes_tensor=not args or torch.is_tensor(args[0]))
    rest = forward.schema.arguments[1 + len(args) :]
    unexpected = set(kwargs) - {each.name for each in rest}
    if unexpected or any(each.name not in kwargs and not each.has_default_value() for each in rest):
        raise TypeError(f"the arguments do not fit {forward.schema}")
    filled = [kwargs.get(each.name, each.default_value) for each in rest]
    # With gradients on, scripted attention avoids its fused path, as the recorded Python does.
    with torch.jit.optimized_execution(False), torch.enable_grad():
        graph = _marked(forward.name, [(module._c, name)], aliases)
        torch._C._jit_pass_inline(graph)
        _refuse_hidden_work(graph)
        return torch._C._create_function_from_graph("forward", graph)(module._c, *args, *filled)


def _refuse_hidden_work(graph: Any) -> None:
    for node in _nodes(graph):
        if _UNSEEN.match(node.kind()):
            raise ModelError(
                f"the model has {node.kind()}, whose work bypasses torch's operators and cannot be counted",
                hint="Cost the model as it was before torch.jit.optimize_for_inference or fusion",
            )


@cache
def _define_marker() -> Any:
    library, name = SCOPE_MARKER.split("::")
    registration = torch.library.Library(library, "FRAGMENT")
    registration.define(f"{name}(str? module) -> ()", alias_analysis="CONSERVATIVE")
    registration.impl(name, lambda module: None, "CompositeExplicitAutograd")
    return registration  # the operator lasts as long as this does


def _marked(method: str, passed: list[Any], aliases: Mapping[str, str]) -> Any:
    """A copy of a method's graph with the methods of submodules inlined.

    `passed` has a module and its name for each argument that is one: `self`, and in a trace any shared module.
    """
    module = passed[0][0]
    graph = module._get_method(method).graph.copy()
    torch._C._jit_pass_inline_fork_wait(graph)  # so that everything runs in order, on this thread
    owners = {value.unique(): each for value, each in zip(graph.inputs(), passed, strict=False) if each}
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
            callee = _marked(node.s("name"), [owners.get(value.unique()) for value in node.inputs()], aliases)
            with graph.insert_point_guard(node):
                results = graph.insertGraph(callee, list(node.inputs()))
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
