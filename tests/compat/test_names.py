"""Whatever release f64037f named is still there. Later releases may add to it, so nothing here lists all there is."""

import inspect
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import graphkit

RELEASE = Path(__file__).parent / "f64037f"
MODULES = json.loads((RELEASE / "api.json").read_text())
COMMANDS = json.loads((RELEASE / "commands.json").read_text())
PIPELINES = json.loads((RELEASE / "pipelines.json").read_text())


def assert_takes(function, released):
    """Each released parameter is written as `KIND name` or `KIND name=default`."""
    now = inspect.signature(function).parameters
    old_names = set()
    for position, text in enumerate(released):
        kind, name, default = re.fullmatch(r"(\w+) (\w+)(?:=(.*))?", text).groups()
        old_names.add(name)
        assert name in now, f"{function} has lost {name}"
        assert now[name].kind.name == kind, f"{function}: {name}"
        if "POSITIONAL" in kind:
            assert list(now).index(name) == position, f"{function}: {name} has moved"
        if default is not None:
            assert repr(now[name].default).replace("Windows", "Posix") == default, f"{function}: {name}"
    for name in now.keys() - old_names:
        is_variadic = now[name].kind.name.startswith("VAR_")
        assert is_variadic or now[name].default is not inspect.Parameter.empty, f"{function} now requires {name}"


@pytest.mark.parametrize("path", MODULES)
def test_a_module_keeps_its_names_and_signatures(path):
    module = import_module(path)
    for name, released in MODULES[path].items():
        found = getattr(module, name) if hasattr(module, name) else import_module(f"{path}.{name}")
        assert name in getattr(module, "__all__", [name]) or not released.get("exported"), name
        if "call" in released:
            assert_takes(found, released["call"])
        for base in released.get("bases", []):
            assert base in [each.__name__ for each in found.__mro__], f"{name} is no longer a {base}"
        for member in released.get("attributes", []):
            assert hasattr(found, member) or member in getattr(found, "__dataclass_fields__", ()), f"{name}.{member}"
        for member, parameters in released.get("methods", {}).items():
            assert_takes(getattr(found, member), parameters)


def test_the_attributes_that_only_instances_have():
    graph = graphkit.load(RELEASE / "annotated.onnx")
    assert [value.name for value in graph.inputs] == ["image"]
    assert "conv.weight" in [value.name for value in graph.initializers]
    assert graph.opsets[""] == 18 and graph.parent is None and graph.proto.name == "small"
    assert graph.nodes[0].graph.model is graph.model


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags(command):
    """`test_files.py` runs each command with its arguments in their released order."""
    line = [sys.executable, "-m", "graphkit", *command.split(), "--help"]
    text = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    takes_value = {}
    for flags, value in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S)?", text, re.MULTILINE):
        takes_value |= dict.fromkeys(re.split(", | / ", flags), bool(value))
    assert {flag: takes_value.get(flag) for flag in COMMANDS[command]} == COMMANDS[command]


def pipeline_of(folder, passes):
    (folder / "passes.yaml").write_text(json.dumps({"passes": passes}))
    return graphkit.Pipeline.from_yaml(folder / "passes.yaml")


@pytest.mark.parametrize("name", PIPELINES["passes"])
def test_a_pass_keeps_its_options_and_defaults(name, tmp_path):
    released = PIPELINES["passes"][name]
    (found,) = pipeline_of(tmp_path, [{name: released["required"]}]).passes
    defaults = {option: getattr(found, option) for option in released["defaults"]}
    assert found.name == name
    assert json.loads(json.dumps(defaults)) == released["defaults"]


def test_simplify_keeps_the_names_of_its_rules(tmp_path):
    graph = graphkit.load(RELEASE / "small.onnxtxt")
    (step,) = pipeline_of(tmp_path, [{"simplify": {"skip": PIPELINES["rules"]}}]).run(graph).steps
    assert step.nodes_after == step.nodes_before
    assert step._fields[:7] == ("name", "nodes_before", "nodes_after", "seconds", "changed", "summary", "notes")
    with pytest.raises(graphkit.GraphkitError, match="remove_nothing"):
        pipeline_of(tmp_path, [{"simplify": {"skip": ["remove_nothing"]}}]).run(graph)


@pytest.mark.parametrize("name", PIPELINES["ready"])
def test_a_ready_pipeline_keeps_its_passes_and_outputs(name):
    pipeline = graphkit.Pipeline.from_yaml(name)
    assert {"passes": [each.name for each in pipeline.passes], "outputs": list(pipeline.outputs)} == (
        PIPELINES["ready"][name]
    )
