"""Records calls such as `op.MatMul(a, b)` as the nodes of a function.

onnxscript can do the same, but importing it adds over 50 MiB to a run, for type inference that is not needed here.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from onnx import FunctionProto, NodeProto, helper

from graphkit.errors import Unsupported
from graphkit.ir import Node, Tensor

CAVEAT = "graphkit.caveat"  # the key of a note in a decomposition's metadata, which the log of `decompose` repeats

Traced: TypeAlias = Any  # the name of a tensor in the function being built, or None for an omitted input


class Builder:
    """Each method call adds a node of that operator. An integer or a list of them becomes an int64 constant.

    `version` is the opset that the nodes are written in. `_outputs=n` asks for a list of n outputs.
    """

    def __init__(self, version: int) -> None:
        self.version = version
        self.nodes: list[NodeProto] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self._record, op_type)

    def stored(self, tensor: Tensor, name: str = "") -> str:
        """Add a constant without reading its elements. Equal tensors are stored once, unless their names differ."""
        output: str = self._record("Constant", value=tensor.proto)
        self.nodes[-1].attribute[0].t.name = name
        return output

    def _record(self, op_type: str, *inputs: object, _outputs: int = 1, **attrs: Any) -> Any:
        names = list(map(self._name, inputs))
        while names and not names[-1]:
            names.pop()
        outputs = [f"{op_type}_{len(self.nodes)}_{index}" for index in range(_outputs)]
        self.nodes.append(helper.make_node(op_type, names, outputs, **attrs))
        return outputs[0] if _outputs == 1 else outputs

    def _name(self, value: object) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return self.stored(Tensor.from_array(np.array(value).astype(np.int64, casting="safe")))


def decomposed(node: Node, body: Callable[..., Any], opset: int = 13, *, is_pinned: bool = False) -> FunctionProto:
    """The function that `body(op, *inputs)` builds. It returns a value, or one for each output.

    `body` must be valid from `opset` on, because it is written in the model's opset if that is newer. With `is_pinned`
    it is written in exactly `opset`, and `decompose` converts it.
    """
    op = Builder(opset if is_pinned else max(opset, node.graph.opsets.get("", 1)))
    formals = [f"input_{index}" for index in range(len(node.inputs))]
    arguments = [formal if value else None for formal, value in zip(formals, node.inputs, strict=True)]
    try:
        signature(body).bind(op, *arguments)
    except TypeError:
        raise Unsupported(f"its decomposition does not take {len(arguments)} inputs") from None
    results = body(op, *arguments)
    results = [*(results if isinstance(results, list | tuple) else [results]), *[None] * len(node.outputs)]
    for value, result in zip(node.outputs, results, strict=False):
        if value and result is None:
            raise Unsupported(f"its decomposition does not give the output {value.name!r}")
    outputs = [result if value else "" for value, result in zip(node.outputs, results, strict=False)]
    return helper.make_function(
        node.domain, node.op, formals, outputs, _needed(op.nodes, outputs), [helper.make_opsetid("", op.version)]
    )


def _needed(nodes: list[NodeProto], outputs: list[str]) -> list[NodeProto]:
    """Leave out the nodes that only serve outputs which the call omits."""
    needed = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
    return kept[::-1]
