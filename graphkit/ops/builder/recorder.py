"""Writes a decomposition as `op.MatMul(a, b)`, like onnxscript's OpBuilder.

This pack meets the largest graphs. Importing onnxscript would add over 50 MiB to every run on an LLM, for
an inference of types that these bodies do not need.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, helper

from graphkit.errors import Unsupported
from graphkit.ir import Node, Tensor


class Recorder:
    """Values are names, and None is an omitted one. An integer or a list of them becomes an int64 constant."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.nodes: list[NodeProto] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self._record, op_type)

    def stored(self, tensor: Tensor, name: str = "") -> str:
        """Its elements are not read. Equal tensors are stored once, unless their names differ."""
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


def decomposed(node: Node, body: Callable[..., Any], opset: int = 13) -> FunctionProto:
    """The function that `body(op, *inputs)` builds. It returns a value, or one for each output.

    `body` must hold from `opset` on: it is written in the model's if that is newer, which saves converting it.
    """
    op = Recorder(max(opset, node.graph.opsets.get("", 1)))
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
    outputs = [result or "" for result in results[: len(node.outputs)]]
    return helper.make_function(node.domain, node.op, formals, outputs, op.nodes, [helper.make_opsetid("", op.version)])
