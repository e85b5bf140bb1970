"""The intermediate representation: a Graph of Nodes that pass Values, some holding stored Tensors."""

from graphkit.ir import dtypes
from graphkit.ir.graph import Graph
from graphkit.ir.model import Model, ModuleTable
from graphkit.ir.node import Node
from graphkit.ir.tensor import Array, Tensor
from graphkit.ir.value import Items, Shape, Value, format_shape

__all__ = [
    "Array",
    "Graph",
    "Items",
    "Model",
    "ModuleTable",
    "Node",
    "Shape",
    "Tensor",
    "Value",
    "dtypes",
    "format_shape",
]
