"""Optional values. The type and shape that are inferred for one are those of its content."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Context, Free, op
from graphkit.ops.standard.creation import Inspection
from graphkit.ops.standard.sequences import listed
from graphkit.symbolic import Dim


@op("Optional", "OptionalGetElement")
class OptionalValue(Free):
    forwards_weight = True

    def infer(self, node: Node, context: Context) -> None:
        output = node.output
        if node.input(0):
            output.take_facts(node.inputs[0])
            output.data = None
        elif node.attrs["type"].HasField("sequence_type"):
            output.dtype = node.attrs["type"].sequence_type.elem_type.tensor_type.elem_type
            output.items = listed([])
        else:
            declared = node.attrs["type"].tensor_type
            output.dtype, output.dims = declared.elem_type, tuple(dim.dim_value for dim in declared.shape.dim)
        output.is_optional = node.op == "Optional"

    def traffic(self, node: Node) -> Dim:
        return 0


@op("OptionalHasElement")
class OptionalHasElement(Inspection):
    reads_neighbours = True

    def dtype(self, node: Node) -> int:
        return dtypes.BOOL

    def shape(self, node: Node) -> Shape:
        return ()

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        value = node.input(0)
        if value.producer is not None and value.producer.op == "Optional":
            return np.array(bool(value.producer.input(0)))
        if value and (value.is_optional or value.why_unknown):
            raise Unknown(f"whether {value.name!r} is given is not known until the model runs")
        return np.array(bool(value))
