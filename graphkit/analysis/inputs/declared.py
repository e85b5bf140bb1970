"""The sizes that a file declares for its inputs, as formulas."""

from collections.abc import Mapping
from functools import lru_cache

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Value
from graphkit.symbolic import Symbol, identifier, parse, read_syntax, variable

UNNAMED = ("", "?", "None", "-1", "*")  # what exporters write for an open size that has no name


def tensor_type(declared: TypeProto) -> "TypeProto.Tensor | TypeProto.SparseTensor":
    """The type of the tensors within, however they are wrapped."""
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return tensor_type(getattr(declared, kind).elem_type)
    return declared.sparse_tensor_type if kind == "sparse_tensor_type" else declared.tensor_type


def is_number(dim: TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


@lru_cache(maxsize=4096)
def formula_in(text: str) -> str:
    """Read a model's text for a size: a formula stays one, and any other text becomes one symbol's name."""
    text = text.replace("Max(", "max(").replace("Min(", "min(")
    try:
        names = read_syntax(text).names()
        if all(identifier(name) == name for name in names) and not _is_hyphenated(text):
            parse(text, lambda name: variable(Symbol(name)))
            return text
    except GraphkitError:
        pass
    return identifier(text)


def _is_hyphenated(text: str) -> bool:
    return all(word.isidentifier() for word in text.split("-")) and "-" in text


def input_formulas(
    graph: Graph, instead: Mapping[Value, ValueInfoProto] | None = None
) -> dict[Value, list[str] | None]:
    """Each input's sizes as formulas. An unnamed open size is named after its input and axis.

    `instead` holds declarations that take the place of the inputs' own.
    """
    protos = {value: (instead or {}).get(value, value.proto) for value in graph.inputs}
    declared = {value: tensor_type(proto.type) for value, proto in protos.items() if proto is not None}
    taken = {dim.dim_param for kind in declared.values() for dim in kind.shape.dim}
    meanings: dict[str, str] = {}

    def unique(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def formula(value: Value, axis: int, dim: TensorShapeProto.Dimension) -> str:
        if is_number(dim):
            return str(dim.dim_value)
        text = dim.dim_param
        if not isinstance(text, str) or text.strip() in UNNAMED:
            return unique(identifier(f"{value.name}_{axis}"))
        if text not in meanings:
            meaning = formula_in(text)
            meanings[text] = unique(meaning) if meaning != text and meaning.isidentifier() else meaning
        return meanings[text]

    return {
        value: [formula(value, *each) for each in enumerate(kind.shape.dim)] if kind.HasField("shape") else None
        for value, kind in declared.items()
    }
