"""Reads a PyTorch model, as a graph of aten calls to cost or, through torch's exporters, as an ONNX graph."""

import sys
from pathlib import Path
from typing import Any

from graphkit.errors import UsageError
from graphkit.formats.model_names import Name, parse_name
from graphkit.formats.torch.archive import open_archive
from graphkit.formats.torch.extras import require
from graphkit.formats.torch.request import Request, TrainingRequest, no_training
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.spelled_out import join_activations
from graphkit.ir import Graph

__all__ = ["Request", "TrainingRequest", "no_training", "read_torch"]


def read_torch(source: Path | Any, request: Request) -> Graph:
    """`source` is a model's name, a TorchScript or .pt2 file, a module, a function or an ExportedProgram."""
    rules = Rules(request.rules)
    if request.export and request.rules:
        raise UsageError("rules are for aten operators, which an exported model does not have; use ops")
    if request.export and request.training:
        raise UsageError("an ONNX export has no backward pass", hint="Cost the training step without export")
    if isinstance(source, Path) and (name := parse_name(source)):
        graph = _read_name(name, request, rules)
    elif request.arguments:
        raise UsageError("--arg is for a model that is given by name, such as package.module:name or a config.json")
    else:
        graph = _read_file(source, request, rules) if isinstance(source, Path) else _read_object(source, request, rules)
    join_activations(graph)
    rules.apply(graph)
    return graph


def _read_name(name: Name, request: Request, rules: Rules) -> Graph:
    if name.is_config:
        require("transformers", "building a model from its config")
    else:
        require("torch", f"building {name.source}:{name.member}")
    from graphkit.formats.torch.named.build import read_named

    return read_named(name, request, lambda module, completed: _read_module(module, completed, rules, None, []))


def _read_file(path: Path, request: Request, rules: Rules) -> Graph:
    with open_archive(path) as archive:
        if archive.kind == "script":
            require("torch", f"{path} is a TorchScript file, and reading one")
            from graphkit.formats.torch.eager.script import load_script
            from graphkit.formats.torch.inputs.traced import saved_inputs

            return _read_module(load_script(archive), request, rules, path, saved_inputs(archive))
        if request.training:
            raise no_training(f"{path} is an exported program")
        if request.export:
            require("torch", f"converting {path} to ONNX")
            from graphkit.formats.torch.export import export_saved_program

            return export_saved_program(archive, request)
        from graphkit.formats.torch.exported.program import read_saved_program

        return read_saved_program(archive, request)


def _read_object(model: Any, request: Request, rules: Rules) -> Graph:
    torch = sys.modules.get("torch")  # whoever holds a PyTorch model has imported it
    if torch is not None and isinstance(model, torch.nn.Module):
        return _read_module(model, request, rules, None, [])
    if torch is None or not isinstance(model, torch.export.ExportedProgram):
        if torch is None or not callable(model) or isinstance(model, type):
            raise UsageError(f"a {type(model).__name__} is no model", hint=_what_to_give(model))
        if request.export:
            raise UsageError("only a module can be exported", hint="Call the function from a module's forward")
        return _read_module(model, request, rules, None, [])
    if request.training:
        raise no_training("an ExportedProgram is a fixed graph")
    if request.export:
        from graphkit.formats.torch.export import export_program

        return export_program(model, request)
    from graphkit.formats.torch.exported.program import read_program

    return read_program(model, request)


def _what_to_give(given: object) -> str:
    if isinstance(given, dict):
        return "A state_dict holds weights but no graph: build the model, and pass that"
    return "Give a path, a name, an onnx.ModelProto, a torch.nn.Module, a function or a torch.export.ExportedProgram"


def _read_module(module: Any, request: Request, rules: Rules, path: Path | None, saved_inputs: list[Any]) -> Graph:
    from graphkit.formats.torch.inputs.examples import example_for

    example = example_for(module, request, saved_inputs)
    if request.export:
        from graphkit.formats.torch.export import export_module

        return export_module(module, example, request, path)
    if request.training:
        from graphkit.formats.torch.training.record import record_step

        return record_step(module, example, request.training, rules, path)
    if example.open_sizes:
        from graphkit.formats.torch.formulas.run import record_formulas

        return record_formulas(module, request, saved_inputs, rules, path)
    from graphkit.formats.torch.eager.live import record

    return record(module, example, rules, path)
