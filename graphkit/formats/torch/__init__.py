"""PyTorch models: a graph of aten calls to cost or, through torch's exporters, an ONNX graph to rewrite."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from graphkit.errors import GraphkitError, UsageError
from graphkit.formats.torch.archive import open_archive
from graphkit.formats.torch.request import Request
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.spelled_out import join_activations
from graphkit.ir import Graph

__all__ = ["Request", "read_torch"]


def read_torch(source: Path | Any, request: Request) -> Graph:
    """`source` is a TorchScript or .pt2 file, an nn.Module, a ScriptModule or an ExportedProgram."""
    rules = Rules(request.rules)
    if request.export and request.rules:
        raise UsageError("rules are for aten operators, which an exported model does not have; use ops")
    graph = _read_file(source, request, rules) if isinstance(source, Path) else _read_object(source, request, rules)
    join_activations(graph)
    rules.apply(graph)
    return graph


def _read_file(path: Path, request: Request, rules: Rules) -> Graph:
    with open_archive(path) as archive:
        if archive.kind == "script":
            _require_torch(f"{path} is a TorchScript file, and reading one")
            from graphkit.formats.torch.eager.script import load_script
            from graphkit.formats.torch.inputs.traced import saved_inputs

            return _read_module(load_script(archive), request, rules, path, saved_inputs(archive))
        if request.export:
            _require_torch(f"converting {path} to ONNX")
            from graphkit.formats.torch.export import export_saved_program

            return export_saved_program(archive, request)
        from graphkit.formats.torch.exported.program import read_saved_program

        return read_saved_program(archive, request)


def _read_object(model: Any, request: Request, rules: Rules) -> Graph:
    torch = sys.modules.get("torch")  # whoever holds a PyTorch model has imported it
    if torch is not None and isinstance(model, torch.nn.Module):
        return _read_module(model, request, rules, None, [])
    if torch is None or not isinstance(model, torch.export.ExportedProgram):
        hint = ". A state_dict holds weights but no graph: build the model, and pass that" * isinstance(model, dict)
        raise UsageError(
            f"a {type(model).__name__} is no model",
            hint=f"Give a path, an onnx.ModelProto, a torch.nn.Module or a torch.export.ExportedProgram{hint}",
        )
    if request.export:
        from graphkit.formats.torch.export import export_program

        return export_program(model, request)
    from graphkit.formats.torch.exported.program import read_program

    return read_program(model, request)


def _read_module(module: Any, request: Request, rules: Rules, path: Path | None, saved_inputs: list[Any]) -> Graph:
    from graphkit.formats.torch.inputs.examples import example_for

    example = example_for(module, request, saved_inputs)
    if request.export:
        from graphkit.formats.torch.export import export_module

        return export_module(module, example, request, path)
    from graphkit.formats.torch.eager.live import record

    return record(module, example, rules, path)


def _require_torch(task: str) -> None:
    if find_spec("torch") is None:
        raise GraphkitError(
            f'{task} needs PyTorch. Install it with `pip install torch`, or `pip install ".[torch]"` '
            "in graphkit's folder"
        )
