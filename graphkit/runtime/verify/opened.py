"""Runs a copy of a model that is opened up for comparison: any tensor can be read or fed."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from graphkit.analysis.shapes.inference import infer
from graphkit.formats.onnx.reader import from_model_proto
from graphkit.ir import Array, Graph, Node, Tensor, Value, dtypes
from graphkit.ir.from_proto import instantiate
from graphkit.ir.inline import splice
from graphkit.ir.model import opsets_of
from graphkit.ops import lookup, traits
from graphkit.ops.functions import nodes_within
from graphkit.runtime.session import Session

_SETTING = 4  # elements of a stored tensor that may be an exponent or a scale, where the last bit matters


class OpenedModel:
    """One version of a model. Its random nodes draw what those of the version `like` draw."""

    def __init__(self, proto: ModelProto, operators: dict[Any, Any], like: "OpenedModel | None" = None) -> None:
        self.proto, self.operators, self.like = proto, operators, like
        self.outputs = [output.name for output in proto.graph.output]

    @cached_property
    def graph(self) -> Graph:
        """Inferred, and without dead code. For reading only."""
        graph = self._copy()
        graph.remove_dead_code()
        infer(graph)
        return graph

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
        graph = self._copy()
        values = {value.name: value for value in graph.values()}
        graph.set_outputs(values[name] for name in dict.fromkeys(names) if name in values)
        random = np.random.default_rng(jitter)
        given = {name: _jittered(data, jitter, random) for name, data in feeds.items() if name in values}
        for name in [name for name in given if values[name].producer is not None]:
            data = given.pop(name)
            given[_feed_instead(graph, values[name], data).name] = data
        if list(names) != self.outputs or given.keys() - values.keys():
            graph.remove_dead_code()
            graph.set_graph_inputs(value for value in graph.inputs if value.is_used or value.tensor is not None)
        for node in graph.walk():
            if "accuracy_level" in node.attrs and node.domain == "com.microsoft":
                node.set_attribute("accuracy_level", None)  # lets a kernel round to 8 bits, which would hide faults
            if _identity(node) in self.seeds and traits(node).takes_seed and "seed" not in node.attrs:
                seed = self.seeds[_identity(node)]
                node.set_attribute("seed", int(seed) if node.op == "Dropout" else seed)
        if jitter:
            _jitter_weights(graph, jitter, random)
        if not graph.outputs:
            return {}
        with Session(graph, "verify") as session:
            return session.run(given)

    def _copy(self) -> Graph:
        graph = from_model_proto(self.proto)
        graph.model.operators = self.operators
        if any(_draws(function.node) for function in graph.model.functions.values()):
            _inline_functions(graph)  # so that each call gets a seed of its own
        return graph


def _draws(nodes: Iterable[NodeProto]) -> bool:
    operators = (lookup(node.op_type, node.domain) for node in nodes_within(nodes))
    return any(operator is not None and operator.takes_seed for operator in operators)


def _inline_functions(graph: Graph) -> None:
    while calls := [(node, function) for node in graph.walk() if (function := graph.model.function_of(node))]:
        for call, function in calls:
            graph.opsets.update(opsets_of(function) | graph.opsets)
            splice(call, instantiate(function, call), lambda node: f"inlined_{node.op}")


def _identity(node: Node) -> tuple[str, str]:
    return node.name, node.output.name


def _is_random(node: Node) -> bool:
    return not node.domain and traits(node).takes_seed and traits(node).is_random(node)


def _feed_instead(graph: Graph, value: Value, data: Array) -> Value:
    fed = graph.add_input(f"{value.name}_fed", helper.np_dtype_to_tensor_dtype(data.dtype), [None] * data.ndim)
    graph.replace_uses(value, fed)
    return fed


def _jitter_weights(graph: Graph, units: int, random: np.random.Generator) -> None:
    def moved(tensor: object, is_scale: bool = False) -> Tensor | None:
        if not isinstance(tensor, Tensor) or (tensor.size <= _SETTING and not is_scale) or tensor.is_sparse:
            return None
        if tensor.dtype not in (dtypes.FLOAT, dtypes.FLOAT16, dtypes.DOUBLE):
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
    if not units or not isinstance(data, np.ndarray) or data.dtype.kind != "f":
        return data
    steps = random.integers(-1, 2, data.shape, np.int8)
    with np.errstate(all="ignore"):
        eighths = data * 8
        moves = (eighths != np.rint(eighths)) & (data == data)
    bits = data.view(f"i{data.itemsize}")
    return np.asarray(bits + steps * moves * np.int8(units)).view(data.dtype)
