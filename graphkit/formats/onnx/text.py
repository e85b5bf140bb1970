"""ONNX's text format. What is written is read back, so that nothing is lost in silence.

The syntax has no place for doc strings and for the metadata of nodes and tensors; those go, with a
warning. Everything that decides a result comes back bit for bit, or the model is refused.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphkit.errors import GraphkitError, GraphkitWarning, ModelError
from graphkit.formats.onnx.external import all_tensors
from graphkit.ir import dtypes
from graphkit.ops.functions import nodes_within

_UNPRINTED = {
    "doc_string": "doc strings",
    "metadata_props": "metadata",
    "denotation": "denotations",
    "quantization_annotation": "quantization annotations",
    "training_info": "training graphs",
    "configuration": "device configurations",
    "device_configurations": "device configurations",
}
_MARK = 7 * 10**18  # a size that no tensor has


def parse_text(text: str, where: object) -> ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, RuntimeError, ValueError, IndexError) as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"{where} is not valid ONNX text: {' '.join(reason.split())[:300]}") from None


def to_text(model: ModelProto, where: object) -> str:
    """Print a model that holds all its weights. `model` is changed on the way, so pass a copy."""
    lost = dict.fromkeys(_strip_unprinted(model))
    _drop_constant_names(model)
    try:
        text = _printed(model)
        problem = _first_difference(model, parse_text(text, "what onnx prints"))
    except UnicodeDecodeError:
        problem = "a string that is not UTF-8"
    except ModelError as error:
        problem = f"this model ({error})"
    if problem:
        raise GraphkitError(f"cannot write {where}: ONNX text cannot hold {problem}", hint="Write a .onnx file instead")
    if lost:
        message = f"{where} lacks what ONNX text cannot hold: {', '.join(lost)}. A .onnx file keeps that"
        warnings.warn(message, GraphkitWarning, stacklevel=2)
    return text


def _strip_unprinted(message: Message) -> Iterator[str]:
    if isinstance(message, TensorProto):  # Listing its fields would copy its bytes.
        fields: Sequence[Any] = [
            (message.DESCRIPTOR.fields_by_name[n], getattr(message, n)) for n in ("doc_string", "metadata_props")
        ]
    else:
        fields = message.ListFields()
    for field, content in fields:
        is_printed = isinstance(message, ModelProto) and field.name in ("doc_string", "metadata_props")
        if field.name in _UNPRINTED and not is_printed:
            if content:
                yield f"{_UNPRINTED[field.name]} of {message.DESCRIPTOR.name.removesuffix('Proto').lower()}s"
            message.ClearField(field.name)
        elif field.message_type is not None:
            for child in [content] if isinstance(content, Message) else content:
                yield from _strip_unprinted(child)


def _drop_constant_names(model: ModelProto) -> None:
    for node in nodes_within([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        for attribute in node.attribute:
            if attribute.t.name:  # The name has no meaning, and the parser fails on a quoted one.
                attribute.t.ClearField("name")


def _printed(model: ModelProto) -> str:
    """The printer writes `...` for packed and complex tensors, so these pass through it in disguise."""
    disguised = [(each, each.data_type, each.dims[:]) for each in all_tensors(model) if _plain_type(each)]
    for index, (tensor, _, _) in enumerate(disguised):
        tensor.raw_data = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
        tensor.data_type = _plain_type(tensor)
        tensor.dims[:] = [_MARK + index]
        numbers = np.frombuffer(tensor.raw_data, dtypes.PLAIN[tensor.data_type]).tolist()
        getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))[:] = numbers
        tensor.ClearField("raw_data")
    functions = list(model.functions)
    del model.functions[:]
    text = "\n".join([onnx.printer.to_text(model), *map(_printed_function, functions)]) + "\n"
    true_types = {}
    for tensor, dtype, dims in disguised:
        sizes = f"[{','.join(map(str, dims))}]" if dims else ""
        true_types[str(tensor.dims[0])] = TensorProto.DataType.Name(dtype).lower() + sizes
        tensor.data_type, tensor.dims[:] = dtype, dims
    model.functions.extend(functions)
    return (
        re.sub(r"\b[a-z]+8?\[(\d{19})]", lambda match: true_types.get(match[1], match[0]), text) if disguised else text
    )


def _plain_type(tensor: TensorProto) -> int:
    if dtypes.BITS.get(tensor.data_type) in (2, 4):
        return dtypes.UINT8
    return {dtypes.COMPLEX64: dtypes.FLOAT, dtypes.COMPLEX128: dtypes.DOUBLE}.get(tensor.data_type, 0)


def _printed_function(function: FunctionProto) -> str:
    """The printer leaves out the defaults of attributes, though the parser reads them."""
    marked = FunctionProto()
    marked.CopyFrom(function)
    marks = {f"graphkit_default_{index}_": each for index, each in enumerate(function.attribute_proto)}
    marked.attribute.extend(marks)
    del marked.attribute_proto[:]
    text = onnx.printer.to_text(marked)
    for mark, attribute in marks.items():
        text = text.replace(mark, _printed_attribute(attribute), 1)
    return text


def _printed_attribute(attribute: AttributeProto) -> str:
    text = onnx.printer.to_text(NodeProto(op_type="Op", output=["y"], attribute=[attribute]))
    return text[text.index("<") + 1 : text.rindex(">")]


def _first_difference(written: Any, read: Any, path: str = "model") -> str:
    """The path of the first field in which two messages differ in meaning. It is empty if there is none."""
    if written == read and not isinstance(written, float):
        return ""
    if isinstance(written, TensorProto):
        old, new = numpy_helper.to_array(written), numpy_helper.to_array(read)
        is_same = (written.name, old.dtype, old.shape) == (read.name, new.dtype, new.shape)
        return "" if is_same and (old.tobytes() == new.tobytes() or _are_equal(old, new)) else f"the elements of {path}"
    if isinstance(written, Message):
        for field in dict.fromkeys(field for message in (written, read) for field, _ in message.ListFields()):
            if field.containing_oneof and written.HasField(field.name) != read.HasField(field.name):
                return f"{path}.{field.name}"
            if found := _first_difference(
                getattr(written, field.name), getattr(read, field.name), f"{path}.{field.name}"
            ):
                return found
        return ""
    if isinstance(written, str | bytes | int | float):
        return "" if repr(written) == repr(read) else path
    if len(written) != len(read):
        return path
    pairs = enumerate(zip(written, read, strict=True))
    differences = (_first_difference(a, b, f"{path}[{getattr(a, 'name', '') or index}]") for index, (a, b) in pairs)
    return next(filter(None, differences), "")


def _are_equal(old: Any, new: Any) -> bool:
    """Compare elements, with all NaNs equal, since text does not tell them apart."""
    return bool(((old == new) | ((old != old) & (new != new))).all())
