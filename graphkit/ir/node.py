"""One use of an operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper

from graphkit.ir.tensor import Tensor
from graphkit.ir.value import ABSENT, Value

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph

_NO_BODIES: Mapping[str, Graph] = {}
_OPS: dict[str, str] = {}  # All the nodes of one operator share one string.


class Node:
    """A node keeps its original proto for whatever graphkit does not model. Edit it through its Graph."""

    __slots__ = (
        "__weakref__",
        "_attribute_key",
        "_attrs",
        "_metadata",
        "bodies",
        "callers",
        "domain",
        "graph",
        "inputs",
        "module",
        "name",
        "next",
        "op",
        "outputs",
        "previous",
        "proto",
    )

    def __init__(self, proto: NodeProto, graph: Graph) -> None:
        self.proto = proto
        self.graph = graph
        self.name: str = proto.name
        op = proto.op_type
        self.op: str = _OPS.setdefault(op, op)
        domain = proto.domain
        self.domain: str = "" if domain == "ai.onnx" else domain
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.bodies = _NO_BODIES  # subgraphs, by the name of their attribute
        self.module = ""  # the dotted path of the module that it came from
        self.callers: tuple[str, ...] | None = None  # modules on the call stack, if not `module`'s parents
        self.previous: Node | None = None
        self.next: Node | None = None
        self._attrs: dict[str, Any] | None = None
        self._attribute_key: bytes | None = None
        self._metadata: dict[str, str] | None = None

    def __repr__(self) -> str:
        return f"{self.op} node {self.label!r}"

    @property
    def label(self) -> str:
        """Its name or, where it has none, its first output's."""
        return self.name or next((value.name for value in self.outputs if value), self.op)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def opset(self) -> int:
        """The version of its domain."""
        return self.graph.opsets.get(self.domain, 1)

    def input(self, index: int) -> Value:
        """An input that may be omitted."""
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def inputs_padded(self, count: int) -> list[Value]:
        """The first `count` inputs. An omitted one is false."""
        return self.inputs[:count] + [ABSENT] * (count - len(self.inputs))

    @property
    def attrs(self) -> dict[str, Any]:
        """Attributes as Python values: text as str, lists as lists, tensors as Tensor. Edits to it are saved."""
        if self._attrs is None:
            self._attrs = {attribute.name: _decode(attribute) for attribute in self.proto.attribute}
        return self._attrs

    @property
    def attribute_key(self) -> bytes:
        """The same for two nodes whose attributes are stored alike."""
        if self._attribute_key is None:
            attributes = self.proto.attribute
            self._attribute_key = NodeProto(attribute=attributes).SerializeToString() if attributes else b""
        return self._attribute_key

    def set_attribute(self, name: str, value: object) -> None:
        """Set an attribute or, with `None`, remove it."""
        old = next((attribute for attribute in self.proto.attribute if attribute.name == name), None)
        proto = NodeProto()
        proto.CopyFrom(self.proto)
        del proto.attribute[:]
        proto.attribute.extend(attribute for attribute in self.proto.attribute if attribute.name != name)
        attrs = {key: each for key, each in self.attrs.items() if key != name}
        if isinstance(value, np.ndarray) and (old is None or old.type == AttributeProto.TENSOR):
            value = Tensor.from_array(value, self.graph.model.scratch)
        if value is not None:
            proto.attribute.append(encode_attribute(name, value if old is None else _typed_like(old, value)))
            attrs[name] = _decode(proto.attribute[-1])
        self.proto, self._attrs, self._attribute_key = proto, attrs, None
        self.graph.touch()

    def store_attributes(self) -> None:
        """Make the edits that a program has made to `attrs` part of the node."""
        wanted = self._attrs
        if wanted is None or not (wanted or self.proto.attribute):
            return
        stored = {attribute.name: _decode(attribute) for attribute in self.proto.attribute}
        for name in {**stored, **wanted}:
            if name not in self.bodies and not _is_same(wanted.get(name), stored.get(name)):
                self.set_attribute(name, wanted.get(name))

    @property
    def metadata(self) -> dict[str, str]:
        """Its metadata_props. Changes to this dict are written out."""
        if self._metadata is None:
            entries = self.proto.metadata_props
            self._metadata = {entry.key: entry.value for entry in entries} if entries else {}
        return self._metadata

    @metadata.setter
    def metadata(self, entries: dict[str, str]) -> None:
        self._metadata = entries

    @property
    def opened_metadata(self) -> dict[str, str] | None:
        """The `metadata` dict if it has been read, and so may have been edited. Otherwise the proto is current."""
        return self._metadata

    def reads(self) -> Sequence[Value]:
        """Its inputs, and the outer values that its bodies capture."""
        inputs = [value for value in self.inputs if value is not ABSENT]
        return inputs + list(dict.fromkeys(self._captured())) if self.bodies else inputs

    def _captured(self) -> Iterator[Value]:
        for body in self.bodies.values():
            for values in (*(node.reads() for node in body), body.outputs):
                yield from (value for value in values if value.graph is not body)


def encode_attribute(name: str, value: object) -> AttributeProto:
    if isinstance(value, list | tuple) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value.proto if isinstance(value, Tensor) else value)


def _typed_like(old: AttributeProto, value: Any) -> object:
    """A float attribute stays one when it is given a whole number, as in `alpha = 1`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if old.type == AttributeProto.FLOAT and isinstance(value, int):
        return float(value)
    if old.type == AttributeProto.FLOATS and isinstance(value, list | tuple):
        return [float(each) if isinstance(each, int) else each for each in value]
    return value


def _is_same(new: object, old: object) -> bool:
    if isinstance(new, Tensor):
        return isinstance(old, Tensor) and new.proto == old.proto
    return not isinstance(new, np.ndarray) and (new == old or repr(new) == repr(old))  # NaN equals only as text.


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def _decode(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return attribute.ints[:]
        case AttributeProto.TENSOR:
            return Tensor(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return Tensor(attribute.sparse_tensor)
        case AttributeProto.STRING:
            return _text(attribute.s)
        case AttributeProto.STRINGS:
            return [_text(item) for item in attribute.strings]
        case AttributeProto.UNDEFINED:
            return None
    return None if attribute.ref_attr_name else helper.get_attribute_value(attribute)
