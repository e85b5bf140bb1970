"""Exported programs, read from the JSON that torch saves them as. A file needs no torch, and nothing in it is run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from graphkit.analysis.inputs.fix import fix_inputs
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.errors import ModelError, UsageError
from graphkit.formats.torch.archive import Archive
from graphkit.formats.torch.builder import BRANCHES, Call, GraphBuilder, Ref, operator_name
from graphkit.formats.torch.exported.inputs import name_sizes, settled
from graphkit.formats.torch.exported.size_text import SizeReader
from graphkit.formats.torch.exported.weights import saved_dtype, ties_by_use, weights_in_file, weights_in_memory
from graphkit.formats.torch.modules import Stored, add_modules, first_names, identities_by_weights
from graphkit.formats.torch.request import Request
from graphkit.ir import Graph, Shape, dtypes
from graphkit.pause import collector_paused

SCHEMA_VERSION = 8
MALFORMED = (AttributeError, LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError)

_WEIGHT_KINDS = ("parameter", "buffer", "tensor_constant")
_WRAPPERS = ("wrap", "wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph", "hints_wrapper")
_CHECKS = ("_assert", "sym_")  # operators that export adds to compute and check sizes

Json = Mapping[str, Any]
Scope = dict[str, Ref]  # one graph's tensors, by name


def read_saved_program(archive: Archive, request: Request) -> Graph:
    try:
        with collector_paused():
            return Program(saved_graph(archive), archive.path).graph(weights_in_file(archive), request)
    except MALFORMED as error:
        raise damaged(archive, error) from error


def saved_graph(archive: Archive) -> Json:
    if len(archive.programs) > 1:
        raise ModelError(
            f"{archive.path} holds several programs", hint="Save the one that you mean with torch.export.save"
        )
    saved = archive.json(archive.programs[0])
    if (version := saved["schema_version"]["major"]) != SCHEMA_VERSION:
        raise ModelError(
            f"{archive.path} is in version {version} of torch's format, and graphkit reads version {SCHEMA_VERSION}",
            hint="Load it with torch.export.load, and pass that to graphkit.analyze",
        )
    return saved


def damaged(archive: Archive, error: Exception) -> ModelError:
    return ModelError(f"{archive.path} is damaged ({type(error).__name__}: {str(error)[:100]})", hint="Export it again")


def read_program(program: Any, request: Request) -> Graph:
    """Read an ExportedProgram by way of the JSON that it would be saved as."""
    return Program(serialized(program)).graph(weights_in_memory(program), request)


def serialized(program: Any) -> Json:
    from torch._export.serde import serialize

    # The call graph's signatures are left out, since not every class in them can be saved.
    serializer = serialize.GraphModuleSerializer(program.graph_signature, [])
    module = serialize._dataclass_to_dict(serializer.serialize(program.graph_module))
    return {
        "graph_module": {**module, "module_call_graph": [{"fqn": each.fqn} for each in program.module_call_graph]},
        "range_constraints": serialize._dataclass_to_dict(
            serialize.serialize_range_constraints(program.range_constraints)
        ),
    }


class Program:
    def __init__(self, saved: Json, path: Path | None = None) -> None:
        self.saved, self.module = saved, saved["graph_module"]
        self.body: Json = self.module["graph"]
        self.path = path
        self.sizes = SizeReader()
        self.specs: list[tuple[str, Json]] = [_union_member(spec) for spec in self.module["signature"]["input_specs"]]
        self.inputs: dict[str, Shape] = {
            name: tuple(map(self.sizes.size, self.body["tensor_values"][name]["sizes"]))
            for kind, spec in self.specs
            if kind == "user_input"
            for name in _tensor_names(spec["arg"])
        }
        name_sizes(self.inputs)
        self._keys = count()

    def settle(self, request: Request) -> Request:
        """Reduce what the request says of the inputs to `dims`."""
        if request.args is not None or request.kwargs:
            request = request._replace(shapes={**self._shapes_of_arguments(request), **(request.shapes or {})})
        types = {name: saved_dtype(self.body["tensor_values"][name]) for name in self.inputs}
        return settled(request, self.inputs, types, self.sizes, self.saved["range_constraints"])

    def graph(self, held: list[Stored], request: Request) -> Graph:
        dims = self.settle(request).dims
        classes = {"": "", **{entry["fqn"]: "" for entry in self.module["module_call_graph"]}}
        classes.update((name, kind) for node in _nodes(self.body) for name, kind in _stack(node) if name in classes)
        scope: Scope = {}
        stored = self._weights(held, scope)
        self.builder = builder = GraphBuilder(classes[""].rpartition(".")[2] or "program", self.path)
        self.aliases = first_names(identities_by_weights(classes, stored))
        self.table = add_modules(builder, self.aliases, stored)
        for name in self.inputs:
            builder.add_input(name, self._define(name, self.body, scope))
        self._add_nodes(self.body, scope, ())
        outputs = (_union_member(spec) for spec in self.module["signature"]["output_specs"])
        names = (name for kind, spec in outputs if kind == "user_output" for name in _tensor_names(spec["arg"]))
        builder.set_outputs(scope[name] for name in names)
        fix_inputs(builder.graph, InputSpec.of(dims=dims))
        return builder.graph

    def _shapes_of_arguments(self, request: Request) -> dict[str, Any]:
        from graphkit.formats.torch.eager.snapshot import tensors_in

        given = [*tensors_in({"": request.args}, each_once=False).values()]
        keywords = {name.replace(".", "_"): t for name, t in tensors_in(request.kwargs or {}, each_once=False).items()}
        if len(given) > len(self.inputs):
            raise UsageError(f"the program takes {len(self.inputs)} tensors, not {len(given)}")
        return {
            name: tuple(tensor.shape)
            for name, tensor in (dict(zip(self.inputs, given, strict=False)) | keywords).items()
        }

    def _weights(self, held: list[Stored], scope: Scope) -> list[Stored]:
        """Return all weights, and define in `scope` those that the graph reads, which in a strict export are fewer."""
        stored = {each.name: each for each in held}
        names: dict[str, str] = {}  # dotted, by the graph's names
        for kind, spec in self.specs:
            if kind in _WEIGHT_KINDS:
                local, name = spec["arg"]["name"], spec[f"{kind}_name"]
                ref = self._define(local, self.body, scope)._replace(
                    key=stored[name].ref.key if name in stored else None
                )
                names[local], stored[name] = name, Stored(name, ref, kind == "parameter")
        uses = (
            (next((module for module, _ in reversed(_stack(node))), ""), names[local])
            for node in _nodes(self.body)
            for argument in node["inputs"]
            for local in _tensor_names(argument["arg"])
            if local in names
        )
        keyless = [each for each in stored.values() if each.ref.key is None]
        ties = ties_by_use(keyless, uses) if keyless else {}
        stored |= {name: Stored(name, ref._replace(key=ties.get(name, name)), flag) for name, ref, flag, _ in keyless}
        scope.update((local, stored[name].ref) for local, name in names.items())
        return list(stored.values())

    def _define(self, name: str, body: Json, scope: Scope) -> Ref:
        meta = body["tensor_values"][name]
        sizes = (size if isinstance(size, int) else str(size) for size in map(self.sizes.size, meta["sizes"]))
        scope[name] = Ref(next(self._keys), saved_dtype(meta), tuple(sizes))
        return scope[name]

    def _add_nodes(self, body: Json, scope: Scope, outer: tuple[str, ...]) -> None:
        for node in body["nodes"]:
            stack = tuple(self.aliases[name] for name, _ in _stack(node) if name in self.aliases)
            stack = stack if set(outer) <= set(stack) else outer + stack
            self.table.called.update(stack)
            library, _, rest = node["target"].removeprefix("torch.ops.").partition(".")
            op = rest if library == "higher_order" else operator_name(f"{library}::{rest.partition('.')[0]}")
            given = {each["name"] or str(index): each["arg"] for index, each in enumerate(node["inputs"])}
            names = [name for output in node["outputs"] for name in _tensor_names(output)]
            if not names and (not node["target"].startswith("torch.ops.") or op.startswith(_CHECKS)):
                continue
            graphs = [argument["as_graph"]["graph"] for argument in given.values() if "as_graph" in argument]
            if library == "higher_order" and op in _WRAPPERS:
                results = self._inline(graphs[0], list(given.values()), scope, stack)
                scope.update(zip(names, results, strict=False))
                continue
            arguments = {name: _argument(argument, scope) for name, argument in given.items()}
            call = Call(op, arguments, [self._define(name, body, scope) for name in names], stack)
            if library == "higher_order" and op == "cond":
                self._add_choice(call, graphs, list(given.values())[3:], scope)
            else:
                self.builder.add_call(call)

    def _inline(self, body: Json, arguments: list[Json], scope: Scope, stack: tuple[str, ...]) -> list[Ref]:
        """A body takes the tensors among its node's arguments, in order."""
        passed = [scope[name] for argument in arguments for name in _tensor_names(argument)]
        inner = dict(zip((name for each in body["inputs"] for name in _tensor_names(each)), passed, strict=True))
        self._add_nodes(body, inner, stack)
        return [inner[name] for output in body["outputs"] for name in _tensor_names(output)]

    def _add_choice(self, call: Call, bodies: list[Json], operands: list[Json], scope: Scope) -> None:
        condition = next(iter(call.arguments.values()))
        if not isinstance(condition, Ref):  # a test of dynamic sizes
            condition = Ref(next(self._keys), dtypes.BOOL, ())
            self.builder.add_call(Call("scalar_tensor", {}, [condition], call.stack))
        node = self.builder.add_choice(call, condition)
        for name, body in zip(BRANCHES, bodies, strict=True):
            with self.builder.branch(node, name):
                self.builder.set_outputs(self._inline(body, operands, scope, call.stack))


def _union_member(union: Json) -> tuple[str, Any]:
    """torch saves a union as an object with one key."""
    (item,) = union.items()
    return item


def _nodes(body: Json) -> Iterator[Json]:
    for node in body["nodes"]:
        yield node
        for argument in node["inputs"]:
            if "as_graph" in argument["arg"]:
                yield from _nodes(argument["arg"]["as_graph"]["graph"])


def _stack(node: Json) -> list[tuple[str, str]]:
    """The dotted names and the classes of the modules that were running. A slice of a Sequential has commas."""
    text = re.sub(r"\.?(_modules\.)?slice\([^()]*\)(\._modules)?", "", node["metadata"].get("nn_module_stack", ""))
    entries = (entry.split(",") for entry in text.split(";") if entry)
    return [(entry[-2], entry[-1]) for entry in entries]


def _tensor_names(argument: Json) -> list[str]:
    kind, content = _union_member(argument)
    if kind == "as_optional_tensors":
        return [name for item in content for name in _tensor_names(item)]
    if kind == "as_nested_tensors":
        return [item["name"] for items in content for item in items]
    if kind == "as_tensors":
        return [item["name"] for item in content]
    return [content["name"]] if kind == "as_tensor" else []


def _argument(argument: Json, scope: Scope) -> Any:
    """Decode one saved argument. A number that depends on a dynamic size is returned as its name."""
    kind, content = _union_member(argument)
    if "tensor" in kind:
        refs = [scope[name] for name in _tensor_names(argument)]
        return refs[0] if kind == "as_tensor" else refs
    if kind.startswith("as_sym_"):
        return [_union_member(item)[1] for item in content] if isinstance(content, list) else _union_member(content)[1]
    if kind in ("as_float", "as_floats"):  # infinities are saved as text
        return list(map(float, content)) if isinstance(content, list) else float(content)
    return content if kind in ("as_int", "as_ints", "as_bool", "as_bools", "as_string") else None
