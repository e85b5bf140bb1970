"""onnxscript's graph builder, with short cuts for what takes most of its time. Import it on use."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import onnx_ir
from onnx import defs
from onnxscript import GraphBuilder


class QuickBuilder(GraphBuilder):
    """Tracks types, which turn Python's literals into constants, and leaves shapes to graphkit."""

    def _partition_inputs_attributes(
        self, schema: defs.OpSchema | None, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        if (
            schema is None
            or len(args) > schema.max_input
            or not all(_is_plain(schema, *each) for each in kwargs.items())
        ):
            return super()._partition_inputs_attributes(schema, args, kwargs)
        inputs = list(args)
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs, kwargs

    def _infer_shapes(self, node: onnx_ir.Node) -> None:
        source = _typed_like(node.domain, node.op_type, node.version or 1)
        like = None if source is None or source >= len(node.inputs) else node.inputs[source]
        if like is None or like.type is None:
            super()._infer_shapes(node)
        else:
            for output in node.outputs:
                output.type = like.type


def _is_plain(schema: defs.OpSchema, name: str, given: object) -> bool:
    return given is not None and name in _attribute_names(schema.domain, schema.name, schema.since_version)


@cache
def _attribute_names(domain: str, op: str, opset: int) -> frozenset[str]:
    return frozenset(defs.get_schema(op, opset, domain).attributes)


@cache
def _typed_like(domain: str, op: str, opset: int) -> int | None:
    """The input whose type all outputs have."""
    if not defs.has(op, opset, domain):
        return None
    schema = defs.get_schema(op, opset, domain)
    kinds = {output.type_str if output.is_homogeneous else "" for output in schema.outputs}
    return next((index for index, formal in enumerate(schema.inputs) if {formal.type_str} == kinds), None)
