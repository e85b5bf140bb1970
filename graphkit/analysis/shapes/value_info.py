"""Turns what inference found into the declarations (`value_info`) that a written model carries."""

from math import inf

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from graphkit.analysis.inputs.declared import is_number
from graphkit.analysis.shapes.inference import Inference, infer
from graphkit.analysis.shapes.trust import Trust
from graphkit.ir import Graph, Shape, Value
from graphkit.ir.value import is_unknown
from graphkit.symbolic import Dim, Expr, bounds

_MAX_FORMULA = 200  # characters in one declared size


def declare_shapes(graph: Graph, *, only_declared: bool = False) -> None:
    """Declare every computed tensor, or renew the declarations that there are. Sizes from data stay open.

    Only proved facts overwrite a declaration. What follows from another declaration only fills blanks.
    """
    inference = infer(graph)
    _declare_all(graph, inference, only_declared)
    if inference.has_doubts and not only_declared:
        _declare_all(graph, infer(graph, trusts_declarations=True), only_declared)


def _declare_all(graph: Graph, inference: Inference, only_declared: bool) -> None:
    update = _declare if inference.trust == Trust.NOTHING or not inference.has_doubts else _fill_blanks
    spellings, keeps_open_sizes = inference.sizes.spellings, not inference.binding.has_resized
    types: dict[tuple[int, Shape | None], ValueInfoProto] = {}  # Tensors of one type share a nameless declaration.

    def text(size: Expr) -> str:
        formula = str(size) if all(symbol.origin == "input" for symbol in size.symbols) else ""
        return spellings.get(formula, formula) if len(formula) <= _MAX_FORMULA else ""

    def dimension(size: Dim) -> TensorShapeProto.Dimension:
        if isinstance(size, int):
            return TensorShapeProto.Dimension(dim_value=size if size < 2**63 else None)
        return TensorShapeProto.Dimension(dim_param=text(size) or None)

    def type_of(value: Value) -> ValueInfoProto:
        key = value.dtype, value.dims
        if key not in types:
            shape = None if value.dims is None else TensorShapeProto(dim=list(map(dimension, value.dims)))
            types[key] = ValueInfoProto(
                type=TypeProto(tensor_type=TypeProto.Tensor(elem_type=value.dtype, shape=shape))
            )
        return types[key]

    for each in graph.graphs():
        for value in each.inputs if each.parent else ():
            if value.items is None and not value.is_optional and _is_outdated(value):
                update(value, type_of(value), False)
        for node in each.nodes:
            for value in node.outputs:
                is_wanted = value.name and (value.proto is not None or value.exports or not only_declared)
                if is_wanted and value.dtype and value.items is None and not value.is_optional:
                    update(value, type_of(value), keeps_open_sizes)


def _is_outdated(value: Value) -> bool:
    """Whether a size is declared as one number and found to be something else."""
    declared = () if value.proto is None else value.proto.type.tensor_type.shape.dim
    if value.dims is None or len(declared) != len(value.dims):
        return False
    return any(is_number(old) and old.dim_value != new for old, new in zip(declared, value.dims, strict=True))


def _fill_blanks(value: Value, declaration: ValueInfoProto, keeps_open_sizes: bool) -> None:
    old = None if value.proto is None else value.proto.type.tensor_type
    if old is None or not old.HasField("shape"):
        _declare(value, declaration, keeps_open_sizes)
    elif len(old.shape.dim) == len(found := declaration.type.tensor_type.shape.dim):
        pairs = zip(old.shape.dim, found, strict=True)
        if all(size.WhichOneof("value") is None or size == new for size, new in pairs):
            _declare(value, declaration, keeps_open_sizes)


def _declare(value: Value, declaration: ValueInfoProto, keeps_open_sizes: bool) -> None:
    old = value.proto
    if old is None:
        value.proto = declaration
        return
    found = declaration.type
    if old.type == found or old.type.WhichOneof("value") not in ("tensor_type", None):
        return
    proto = value.proto = ValueInfoProto()
    proto.CopyFrom(old)
    kind, sizes = proto.type.tensor_type, found.tensor_type.shape.dim
    is_interface = bool(value.exports)
    kind.elem_type = (is_interface and kind.elem_type) or found.tensor_type.elem_type
    if value.dims is None:
        return
    if not kind.HasField("shape") or len(kind.shape.dim) != len(sizes):
        kind.shape.CopyFrom(found.tensor_type.shape)
        return
    for declared, size, formula in zip(kind.shape.dim, sizes, value.dims, strict=True):
        if is_unknown(formula):
            continue  # Nothing contradicts the declaration, and costs may need it.
        if is_interface and not is_number(declared) and (keeps_open_sizes or not size.WhichOneof("value")):
            continue  # An output's names for its sizes are part of the model's contract.
        if size.HasField("dim_value"):
            declared.dim_value = size.dim_value
        elif size.dim_param and (not (is_interface and keeps_open_sizes) or bounds(formula)[1] == inf):
            declared.dim_param = size.dim_param
        elif not is_interface:
            declared.ClearField("value")
