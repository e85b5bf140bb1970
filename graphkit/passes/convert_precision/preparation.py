"""Edits that keep every result, and leave a graph in which each tensor has one type and each node states its own."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np

from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.modules.names import module_from_scope
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import counted, no_such
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.passes.convert_precision.formats import Format
from graphkit.passes.convert_precision.rewriting import bypass
from graphkit.passes.convert_precision.schemas import opset_needed
from graphkit.passes.convert_precision.sites import SHAPED_LIKE, is_float32, is_op, stored
from graphkit.passes.cutting.ends import enclosing_modules
from graphkit.passes.opset.conversion import Blocked, convert_opset
from graphkit.passes.opset.nodes import OLDEST_TARGET
from graphkit.runtime.observe import costs_of
from graphkit.runtime.rounding import inline_functions
from graphkit.runtime.verify.draws import Feeds
from graphkit.symbolic import substituter, symbols_of

_BFLOAT16_CAST, _BFLOAT16_BODIES, _BFLOAT16_FILLING = 13, 16, 20  # the first opsets that have each
_ASSUMED_SIZE = 64


def prepare(graph: Graph, half: Format, newest_opset: int | None) -> Iterator[str]:
    """Yields notes."""
    if calls := sum(graph.model.function_of(node) is not None for node in graph.walk()):
        inline_functions(graph)
        yield f"{counted(calls, 'call')} of local functions inlined, since each may need other types"
    yield from _raise_opset(graph, half, newest_opset)
    infer(graph, trusts_declarations=True)
    for node in list(graph.walk()):
        if not node.domain and any(map(is_float32, (*node.inputs, *node.outputs))):
            _make_plain(node, half)
    with graph.keeping(named_elsewhere(graph)):
        graph.remove_dead_code()
    infer(graph, trusts_declarations=True)


def _make_plain(node: Node, half: Format) -> None:
    graph, result = node.graph, node.output
    if node.op == "CastLike" and result.dtype:
        node = _replaced(node, "Cast", node.inputs[:1], {**node.attrs, "to": result.dtype})
    is_shared_weight = node.op == "Identity" and stored(node.inputs[0]) and not result.exports
    if is_shared_weight or (node.op == "Cast" and is_float32(node.inputs[0]) and is_float32(result)):
        bypass(node)
    elif node.op == "ConstantOfShape" and half.dtype == dtypes.BFLOAT16 and node.opset < _BFLOAT16_FILLING:
        filling = node.attrs["value"].array().reshape(()) if "value" in node.attrs else np.zeros((), np.float32)
        _replaced(node, "Expand", [graph.add_initializer(f"{node.label}_value", filling), node.inputs[0]], {})
    elif node.op in SHAPED_LIKE and result.dtype:
        node.set_attribute("dtype", result.dtype)


def _replaced(node: Node, op: str, inputs: list[Value], attrs: dict[str, object]) -> Node:
    new = node.graph.add(op, inputs, attrs, outputs=node.outputs, name=node.name, before=node, like=node)
    node.graph.remove(node)
    return new


def _raise_opset(graph: Graph, half: Format, newest: int | None) -> Iterator[str]:
    infer(graph, trusts_declarations=True)
    present = graph.opsets.setdefault("", _BFLOAT16_CAST)
    needed, ops = OLDEST_TARGET, ["Cast"]
    if half.dtype == dtypes.BFLOAT16:
        floats = [node for node in graph.walk() if any(map(is_float32, node.inputs)) and not is_op(node, "Sin", "Cos")]
        needed, ops = max(opset_needed(floats, half, newest), (_BFLOAT16_CAST, ops), key=lambda pair: pair[0])
        if needed < _BFLOAT16_BODIES and (nested := next((node for node in graph if node.bodies), None)):
            needed, ops = _BFLOAT16_BODIES, [nested.op]
    if present >= needed:
        return
    reason = f"{', '.join(ops)} in {half.name}"
    try:
        if newest is not None and needed > newest:
            raise Blocked(f"{reason} needs opset {needed}, not {newest}", hint="Allow that opset")
        convert_opset(graph, needed)
        yield f"opset raised from {present} to {needed}, for {reason}"
    except Blocked as blocked:
        if present < (_BFLOAT16_CAST if half.dtype == dtypes.BFLOAT16 else OLDEST_TARGET):
            raise
        yield f"the opset stays {present}, though {reason} needs {needed}: {blocked.problem}"


def named_nodes(graph: Graph, original: Graph, names: Sequence[str]) -> set[Node]:
    """The nodes of the prepared `graph` that operators, nodes, modules or globs name, with all in their bodies."""
    if not names:
        return set()

    def aliases(node: Node) -> set[str]:
        found = {node.op, node.label, *enclosing_modules(node)}
        if node.domain:
            found |= {f"{node.domain}.{node.op}", f"{node.domain}::{node.op}"}
        return found | (aliases(node.graph.parent) if node.graph.parent else set())

    calls = {f"{node.label}/": aliases(node) for node in original.walk() if original.model.function_of(node)}
    known = {node: aliases(node) for node in graph.walk()}
    for node, own in known.items():
        own.update(*(each for prefix, each in calls.items() if node.name.startswith(prefix)))
    choices = set().union(*known.values(), *map(aliases, original.walk()))
    wanted: set[str] = set()
    for name in names:
        exact = {name} & choices or {module_from_scope(name)} & choices
        matches = exact or {each for each in choices if fnmatchcase(each, name)}
        if not matches:
            raise no_such("operator, node or module", name, sorted(choices), "keep")
        wanted |= matches
    return {node for node, own in known.items() if not wanted.isdisjoint(own)}


def macs_by_node(graph: Graph, feeds: Feeds | None) -> dict[Node, int]:
    """On these inputs or, without any, at an ordinary value for each open size."""
    costs = costs_of(graph, None, None if feeds is None else InputSpec.of(feeds=feeds).checked())
    counts = [node.macs or 0 for node in costs.nodes]
    bind = substituter(dict.fromkeys(symbols_of(counts), _ASSUMED_SIZE))
    by_output = {(each.name, each.op): int(bind(count)) for each, count in zip(costs.nodes, counts, strict=True)}
    infer(graph, trusts_declarations=True)
    return {node: 0 if node.bodies else max(by_output.get((node.label, node.op), 0), 0) for node in graph.walk()}
