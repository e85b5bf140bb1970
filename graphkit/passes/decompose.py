"""Replaces operators that the standard lacks with the primitives that they are made of.

before: y = QuickGelu(x)
after:  y = Mul(x, Sigmoid(Mul(x, 1.702)))
"""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from onnx import FunctionProto, TensorProto

from graphkit.analysis.modules.recovery import MODULE_KEY, module_from_name
from graphkit.analysis.shapes.inference import infer
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, GraphkitWarning, Unknown, Unsupported, counted, no_such
from graphkit.formats.onnx.metadata import ORIGIN, PREFIX
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ir.from_proto import bound, instantiate
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ir.inline import splice
from graphkit.ir.model import opsets_of
from graphkit.ops import find
from graphkit.ops.advice import qualified, unknown_operator
from graphkit.ops.builder import CAVEAT
from graphkit.ops.functions import operators_within, opset_needed
from graphkit.ops.operator import RULE_FAILURES
from graphkit.ops.registry import known_operators
from graphkit.ops.schema import is_standard, schema_of
from graphkit.passes import options
from graphkit.passes.base import Outcome, Pass, Run, option
from graphkit.passes.fold_constants import FoldConstants, Folder

_MAX_ROUNDS = 100  # decompositions within decompositions


@dataclass
class Decompose(Pass):
    """Replace custom operators and local functions with standard operators."""

    ops: tuple[str, ...] = option((), options.names, "only these operators; standard composites too, if named")
    keep: tuple[str, ...] = option((), options.names, "operators to leave as they are")
    warn: bool = option(False, options.flag, "warn of every non-standard operator that is left")

    def run(self, graph: Graph, run: Run) -> Outcome:
        self._check_names(graph)
        work = _Decomposer(self, graph)
        with graph.keeping(named_elsewhere(graph)):
            work.run()
        if self.warn:
            _warn_of_non_standard(graph)
        kinds = [f"{count:,} {op}" for op, count in work.done.most_common(3)] + (["..."] if len(work.done) > 3 else [])
        summary = f"{counted(work.done.total(), 'node')} decomposed" + (f" ({', '.join(kinds)})" if kinds else "")
        return Outcome(summary, tuple(work.notes()))

    def wants(self, node: Node) -> bool:
        """A function that holds a named operator has to be opened, too."""
        model = node.graph.model
        if self.keep and self.keeps(node.domain, node.op):
            return False
        if not self.ops:
            return not is_standard(node.domain, node.op) or model.function_of(node) is not None
        reached = operators_within(model, [node])
        return any(_is_named(domain, op, self.ops) and not self.keeps(domain, op) for domain, op, _ in reached)

    def keeps(self, domain: str, op: str) -> bool:
        return _is_named(domain, op, self.keep)

    def _check_names(self, graph: Graph) -> None:
        if self.ops or self.keep:
            model = graph.model
            known = [name for domain, name in (*model.operators, *known_operators()) if domain != "aten"]
            known += [name for _, name, _ in (*model.functions, *operators_within(model, graph.walk()))]
            for name in (*self.ops, *self.keep):
                bare = name.rpartition("::")[2]
                if bare.lower() not in map(str.lower, known) and not is_standard("", bare):
                    raise no_such("operator", bare, known)


def inline_functions(graph: Graph, run: Run) -> None:
    """Replace each call of a local function with its body, and decompose nothing else."""
    if names := tuple(f"{domain or 'ai.onnx'}::{name}" for domain, name, _ in graph.model.functions):
        Decompose(ops=names).run(graph, run)


def decomposition_of(node: Node) -> FunctionProto:
    """The decomposition, with the node's attributes filled in. Raises Unknown or Unsupported if there is none."""
    operator = find(node)
    if operator is None:
        raise Unsupported(unknown_operator(node))
    try:
        return bound(operator.decompose(node), node)
    except RULE_FAILURES as error:
        raise Unsupported(f"its decomposition fails ({type(error).__name__}: {error})") from error


def _warn_of_non_standard(graph: Graph) -> None:
    """ONNX Runtime also writes standard names, such as LayerNormalization, into opsets that do not have them yet."""
    left = Counter(
        qualified(node.domain, node.op)
        for node in graph.walk()
        if graph.model.function_of(node) is None and schema_of(node.domain, node.op, node.opset) is None
    )
    if left:
        kinds = ", ".join(f"{count:,} {name}" for name, count in left.most_common())
        problem = f"the model still has non-standard operators, which other runtimes may lack: {kinds}"
        warnings.warn(problem, GraphkitWarning, stacklevel=1)


def _is_named(domain: str, op: str, names: Iterable[str]) -> bool:
    spellings = op.lower(), f"{domain or 'ai.onnx'}::{op}".lower()
    return any(name.lower() in spellings for name in names)


class _Decomposer:
    def __init__(self, wishes: Decompose, graph: Graph) -> None:
        self.wishes, self.graph = wishes, graph
        self.done: Counter[str] = Counter()
        self.first_opset = graph.opsets.get("")
        self.refusals: dict[Node, str] = {}
        self.caveats: dict[str, None] = {}
        self.obstacles: dict[int, str] = {}  # why the model cannot move to an opset
        self.constants: dict[Hashable, Value] = {}
        self.new: set[Node] = set()
        self.inner: set[Node] = set()  # non-standard nodes that a decomposition brought in

    def run(self) -> None:
        domains = {node.domain for node in self.graph.walk()}
        for _ in range(_MAX_ROUNDS):
            if not self._round():
                break
        else:
            raise GraphkitError(
                f"decompositions nest more than {_MAX_ROUNDS} deep; one probably contains its own operator"
            )
        if self.done:
            Folder(FoldConstants()).fold(self.graph, only=self._is_new_shape_arithmetic)
            self._drop_unused(domains)
            self._correct_declarations()

    def notes(self) -> Iterator[str]:
        if self.graph.opsets.get("") != self.first_opset and self.first_opset is not None:
            yield f"opset raised from {self.first_opset} to {self.graph.opsets['']}, which the primitives need"
        yield from self.caveats
        by_op: dict[str, list[tuple[Node, str]]] = {}
        for node, reason in self.refusals.items():
            by_op.setdefault(node.op, []).append((node, reason))
        for (node, reason), *others in by_op.values():
            yield f"{node}{f' and {len(others):,} more' if others else ''} kept: {reason}"

    def _is_new_shape_arithmetic(self, node: Node) -> bool:
        is_arithmetic = all(value.data is not None and value.dtype not in dtypes.FLOATS for value in node.outputs)
        return is_arithmetic and node in self.new

    def _round(self) -> bool:
        """Decompose every wanted node once. Shapes are inferred anew before the nodes that this brings in."""
        wanted = (node for node in self.graph.walk() if node in self.inner or self.wishes.wants(node))
        targets = [node for node in wanted if node not in self.refusals]
        if not targets:
            return False
        infer(self.graph)
        functions: dict[Node, FunctionProto] = {}
        for node in targets:
            function = self._function(node)
            if function is not None and (needed := opset_needed(function)) > self.graph.opsets.get("", 0):
                if self._raise_opset(node, needed):
                    return True  # start again, so that bodies can be made for the new opset
            elif function is not None:
                functions[node] = function
        for node in list(functions):
            function = functions.pop(node)
            if node in node.graph:
                self._inline(node, function)
        return True

    def _function(self, node: Node) -> FunctionProto | None:
        try:
            return decomposition_of(node)
        except (Unknown, Unsupported) as refusal:
            self.refusals[node] = str(refusal)
            return None

    def _raise_opset(self, node: Node, opset: int) -> bool:
        if opset not in self.obstacles:
            try:
                if self.graph.opsets.setdefault("", opset) < opset:
                    from graphkit.passes.opset.conversion import convert_opset

                    convert_opset(self.graph, opset)
                return True
            except GraphkitError as error:
                self.obstacles[opset] = str(error)
        self.refusals[node] = f"its primitives need opset {opset}, but {self.obstacles[opset]}"
        return False

    def _inline(self, call: Node, function: FunctionProto) -> None:
        graph, opsets = self.graph, opsets_of(function)
        is_local = graph.model.function_of(call) is not None
        if opsets.get("", graph.opsets[""]) < graph.opsets[""]:
            from graphkit.passes.opset.conversion import convert_function

            try:
                function = convert_function(function, call, graph.opsets[""])
            except GraphkitError as error:
                self.refusals[call] = str(error)
                return
        body = instantiate(function, call)
        origin = call.metadata.get(ORIGIN, call.op)
        inherited = {key: text for key, text in call.metadata.items() if not key.startswith(PREFIX)}
        for node in body.walk():
            own_path = module_from_name(node.name) if is_local else ""
            node.module = ".".join(filter(None, (call.module, own_path)))
            node.metadata.update(inherited | node.metadata | {ORIGIN: origin})
            if node.module:
                node.metadata[MODULE_KEY] = node.module
            graph.opsets.setdefault(node.domain, opsets.get(node.domain, 1))

        def name_of(node: Node) -> str:
            return f"{call.label}/{node.name.strip('/') or node.op}" if is_local else f"{call.label}_{node.op}"

        for node in splice(call, body, name_of):
            self.new.add(node)
            if node.op == "Constant" and not node.domain:
                self._share(node, (call.domain, call.op, node.proto.output[0]) if is_local else None)
            elif not (is_local or is_standard(node.domain, node.op) or self.wishes.keeps(node.domain, node.op)):
                self.inner.add(node)
        self.done[call.op] += 1
        self.caveats |= {f"{call.op}: {entry.value}": None for entry in function.metadata_props if entry.key == CAVEAT}

    def _share(self, constant: Node, place: Hashable) -> None:
        """Equal constants become one initializer, but weights that were stored apart stay apart.

        `place` is where a local function holds the constant.
        """
        tensor, value = constant.attrs.get("value"), constant.output
        proto = tensor.proto if isinstance(tensor, Tensor) else None
        if not isinstance(proto, TensorProto) or value.exports or not proto.raw_data:
            return
        may_be_weight = proto.dims and proto.data_type != dtypes.INT64
        key = proto.data_type, tuple(proto.dims), proto.raw_data, (place or proto.name) if may_be_weight else None
        if key not in self.constants:
            name = value.name.removesuffix("_output_0") + "_value"
            self.constants[key] = self.graph.add_initializer(name, Tensor(proto))
        constant.graph.replace_uses(value, self.constants[key])
        constant.graph.remove(constant)

    def _correct_declarations(self) -> None:
        """Exporters guess a custom node's shapes. A wrong guess is harmless only until ONNX can check it."""
        infer(self.graph)
        if any(_is_misdeclared(value) for node in self.graph.walk() for value in node.outputs):
            declare_shapes(self.graph)

    def _drop_unused(self, domains_before: set[str]) -> None:
        model = self.graph.model
        used = operators_within(model, self.graph.walk())
        for key in [key for key in model.functions if key not in used]:
            domains_before.add(key[0])
            del model.functions[key]
        for domain in domains_before - {key[0] for key in used} - {""}:
            model.opsets.pop(domain, None)


def _is_misdeclared(value: Value) -> bool:
    if value.proto is None or value.dims is None or value.is_optional:
        return False
    declared = value.proto.type.tensor_type
    if value.dtype and declared.elem_type != value.dtype:
        return True
    if not declared.HasField("shape"):
        return False
    pairs = zip(declared.shape.dim, value.dims, strict=False)
    differs = any(old.HasField("dim_value") and isinstance(new, int) and old.dim_value != new for old, new in pairs)
    return differs or len(declared.shape.dim) != value.rank
