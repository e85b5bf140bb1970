"""One version of a model, opened up for comparison: any tensor can be read or fed."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto

from graphkit.analysis.inputs.steering import Limit, thresholds_of
from graphkit.analysis.shapes.inference import infer
from graphkit.formats.onnx.reader import from_model_proto
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ops import traits
from graphkit.runtime.evaluate import Evaluation, Evaluator, declaration_for
from graphkit.runtime.rounding import inline_functions
from graphkit.runtime.verify.difference import is_float, plain

_SETTING = 4  # A stored tensor of so few elements may be an exponent or a scale, where the last bit matters.
_JITTERED = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16, dtypes.BFLOAT16)


class OpenedModel:
    """Its random nodes draw what those of the version `like` draw. Close it after using `observe`."""

    def __init__(
        self, source: ModelProto | Graph, operators: dict[Any, Any], like: "OpenedModel | None" = None
    ) -> None:
        self.source, self.operators, self.like = source, operators, like
        self.watched_limits: list[Limit] = []
        self._evaluator: tuple[object, Evaluator] | None = None
        self._results: dict[tuple[int, tuple[str, ...]], tuple[object, Evaluation]] = {}

    @cached_property
    def graph(self) -> Graph:
        """Inferred, with its functions inlined. For reading only."""
        graph = self.source.copy() if isinstance(self.source, Graph) else from_model_proto(self.source)
        graph.model.operators, graph.model.spec = self.operators, None
        inline_functions(graph)  # Each call of a random function then gets a seed of its own.
        graph.remove_dead_code(keeps_named=False)
        infer(graph)
        return graph

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self.graph.outputs]

    @cached_property
    def values(self) -> dict[str, Value]:
        return {value.name: value for value in self.graph.values()}

    @cached_property
    def limits(self) -> list[Limit]:
        """Those on floats that depend on the inputs."""
        found = (limit for node in self.graph.walk() for limit in thresholds_of(node))
        return [each for each in found if each.subject.dtype in dtypes.FLOATS and not each.subject.is_fixed]

    @cached_property
    def random_nodes(self) -> list[Node]:
        return [node for node in self.graph.walk() if _is_random(node)]

    @cached_property
    def seeds(self) -> dict[tuple[str, str], float]:
        """By `_identity`. Nodes are paired by name, and then in order."""
        own = [_identity(node) for node in self.random_nodes]
        theirs = dict(self.like.seeds) if self.like else {}
        seeds = {}
        for part in (0, 1):
            by_name = {key[part]: key for key in theirs if key[part]}
            for key in own:
                if key not in seeds and key[part] in by_name:
                    seeds[key] = theirs.pop(by_name.pop(key[part]))
        spare = iter(theirs.values())
        first_free = 1 + (len(self.like.seeds) if self.like else 0)
        return seeds | {key: next(spare, float(first_free + n)) for n, key in enumerate(own) if key not in seeds}

    def run(self, feeds: Mapping[str, Any], names: Sequence[str], *, jitter: int = 0) -> dict[str, Any]:
        """The tensors `names`, as far as it has them. Raises CannotRun.

        A computed tensor that is fed is still computed, but its readers get what was fed.
        `jitter` moves inputs and weights by that many units in the last place.
        """
        with closing(self):
            return self._evaluate(feeds, names, jitter).tensors

    def observe(self, feeds: Mapping[str, Any], names: Sequence[str]) -> Evaluation:
        """Like `run`, with the bodies that ran and the limits that were reached. It keeps session and result."""
        key = id(feeds), tuple(names)
        if key not in self._results:
            self._results[key] = feeds, self._evaluate(feeds, names, 0)  # Holding the feeds keeps their id unique.
        return self._results[key][1]

    def watch(self, limits: list[Limit]) -> None:
        """From now on, `observe` reports whether these limits are passed."""
        self.close()
        self.watched_limits, self._results = limits, {}

    def forget(self, feeds: Mapping[str, Any]) -> None:
        self._results = {key: entry for key, entry in self._results.items() if entry[0] is not feeds}

    def close(self) -> None:
        if self._evaluator is not None:
            self._evaluator[1].close()
            self._evaluator = None

    def runnable(self) -> Graph:
        """A copy that gives the same results on every run."""
        graph = self.graph.copy()
        for node in graph.walk():
            if "accuracy_level" in node.attrs and node.domain == "com.microsoft":
                node.set_attribute("accuracy_level", None)  # It lets a kernel round to 8 bits, which hides faults.
            if _identity(node) in self.seeds and traits(node).takes_seed and "seed" not in node.attrs:
                seed = self.seeds[_identity(node)]
                node.set_attribute("seed", int(seed) if node.op == "Dropout" else seed)
        return graph

    def _evaluate(self, feeds: Mapping[str, Any], names: Sequence[str], jitter: int) -> Evaluation:
        names = [name for name in dict.fromkeys(names) if name in self.values]
        if not names:
            return Evaluation({}, {}, {})
        random = np.random.default_rng(jitter)
        given = {name: _jittered(data, jitter, random) for name, data in feeds.items() if name in self.values}
        inner = {name: data for name, data in given.items() if self._is_inner(self.values[name])}
        key = names, jitter, {name: np.ndim(data) for name, data in inner.items() if isinstance(data, np.ndarray)}
        if self._evaluator is None or self._evaluator[0] != key:
            self.close()
            self._evaluator = key, self._start(names, inner, jitter)
        elif self.random_nodes:
            self._evaluator[1].restart()
        return self._evaluator[1].run({_fed(name) if name in inner else name: data for name, data in given.items()})

    def _is_inner(self, value: Value) -> bool:
        return value.producer is not None or (value.tensor is not None and value not in self._overridable)

    @cached_property
    def _overridable(self) -> Collection[Value]:
        return set(self.graph.overridable)

    def _start(self, names: list[str], inner: Mapping[str, Any], jitter: int) -> Evaluator:
        graph = self.runnable()
        twins = dict(zip(self.graph.walk(), graph.walk(), strict=True))
        values = {value.name: value for value in graph.values()}
        graph.set_outputs(values[name] for name in names)
        for name, data in inner.items():
            fed = Value(_fed(name))
            fed.proto = declaration_for(self.values[name], data)
            graph.set_graph_inputs([*graph.inputs, fed])
            graph.replace_uses(values[name], fed)
        if names != self.outputs or inner:
            graph.remove_dead_code(keeps_named=False)
            graph.set_graph_inputs(value for value in graph.inputs if value.is_used or value.tensor is not None)
        if jitter:
            _jitter_weights(graph, jitter)
        probes = [_probe(limit, twins[limit.node], index) for index, limit in enumerate(self.watched_limits)]
        return Evaluator(graph, statistics=probes, follows_bodies=True, purpose="comparing models")


def probe_name(index: int) -> str:
    """Of the statistics that say whether `watched_limits[index]` was passed."""
    return f"graphkit: beyond limit {index}"


def _probe(limit: Limit, twin: Node, index: int) -> str:
    graph, beyond = twin.graph, Value(probe_name(index))
    if twin in graph and limit.is_guard:
        graph.add(twin.op, twin.inputs, dict(twin.attrs), outputs=[beyond], before=twin)
    elif twin in graph:
        subject = twin.inputs[limit.node.inputs.index(limit.subject)]
        floats = graph.add("Cast", [subject], {"to": dtypes.FLOAT}, before=twin).output
        number = Tensor.from_array(np.array(limit.number, np.float32))
        bound = graph.add("Constant", [], {"value": number}, before=twin).output
        graph.add("Greater" if limit.is_upper else "Less", [floats, bound], outputs=[beyond], before=twin)
    return beyond.name


def _fed(name: str) -> str:
    return f"graphkit: fed {name}"


def _identity(node: Node) -> tuple[str, str]:
    return node.name, node.output.name


def _is_random(node: Node) -> bool:
    return not node.domain and traits(node).takes_seed and traits(node).is_random(node)


def _jitter_weights(graph: Graph, units: int) -> None:
    random = np.random.default_rng([units, 1])

    def moved(tensor: object, is_scale: bool = False) -> Tensor | None:
        if not isinstance(tensor, Tensor) or (tensor.size <= _SETTING and not is_scale) or tensor.is_sparse:
            return None
        if tensor.dtype not in _JITTERED:
            return None
        return Tensor.from_array(_jittered(tensor.array(), units, random), graph.model.scratch)

    for each in graph.graphs():
        for value in each.initializers:
            # The last bit of a quantization scale decides which way a result between two codes rounds.
            is_scale = any(traits(user).quantized for user in value.users)
            value.tensor = moved(value.tensor, is_scale) or value.tensor
        for node in each:
            if node.op == "Constant" and (tensor := moved(node.attrs.get("value"))):
                node.set_attribute("value", tensor)


def _jittered(data: Any, units: int, random: np.random.Generator) -> Any:
    """Round numbers stay: they are masks, counts and the like, which no rewrite rounds."""
    if not units or not is_float(data):
        return data
    steps = random.integers(-1, 2, data.shape, np.int8)
    with np.errstate(all="ignore"):
        eighths = plain(data) * 8
        moves = (eighths != np.rint(eighths)) & (eighths == eighths)
    bits = data.view(f"i{data.itemsize}")
    return np.asarray(bits + steps * moves * np.int8(units)).view(data.dtype)
