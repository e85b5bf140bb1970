"""What a graph and all its bodies share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import FunctionProto, ModelProto

from graphkit.ir.storage import WeightFile

if TYPE_CHECKING:
    from graphkit.ir.node import Node
    from graphkit.ir.value import Value
    from graphkit.symbolic.conditions import Condition

FunctionKey = tuple[str, str, str]  # domain, name, overload
Result = TypeVar("Result")


@dataclass
class ModuleTable:
    """What a PyTorch model says about its modules and weights, and a bare graph cannot."""

    aliases: dict[str, str] = field(default_factory=dict)  # every name of a module, to its first
    called: set[str] = field(default_factory=set)
    parameters: set[Value] | None = None  # the initializers that are parameters; None: go by use
    module_params: dict[str, int] = field(default_factory=dict)  # inclusive, by first name
    state: tuple[str, ...] = ()  # the names of the outputs that a cache holds
    conditions: tuple[Condition, ...] = ()  # on the open sizes, outside of which the model makes other calls


class Model:
    def __init__(self, proto: ModelProto | None = None, path: Path | None = None) -> None:
        self.proto = ModelProto() if proto is None else proto  # for the fields that are not below
        self.path = path
        self.opsets = opsets_of(self.proto)
        self.functions: dict[FunctionKey, FunctionProto] = {
            (function.domain, function.name, function.overload): function for function in self.proto.functions
        }
        self.metadata = {entry.key: entry.value for entry in self.proto.metadata_props}
        self.scratch = WeightFile(None)
        self.files = [self.scratch]  # keeps alive every file that a placeholder names
        self.modules: ModuleTable | None = None
        self.step: Any = None  # the RecordedStep, if a PyTorch model was recorded in training

        self.operators: dict[tuple[str | None, str], Any] = {}  # the user's, by domain (None: any) and name
        self.spec: Any = None  # the InputSpec that applies where a question gives no other

        self.revision = 0  # goes up with every edit
        self.validated_revision = -1
        self.finished_revision = -1  # at which the declared shapes and the cost metadata were known to be current
        # It shows whether a program has edited the graph without the verbs, and is None if no program holds the graph.
        self.fingerprint: int | None = 0
        self._memo: dict[str, tuple[int, object, Any]] = {}
        self.names: set[str] | None = None  # of all values and nodes, once a fresh one was needed
        self.name_counts: dict[str, int] = {}

    @property
    def ir_version(self) -> int:
        return self.proto.ir_version

    def set_ir_version(self, version: int) -> None:
        header = ModelProto()
        header.CopyFrom(self.proto)  # The proto may be the caller's, or shared with a copy.
        header.ir_version = version
        self.proto = header
        self.revision += 1

    def recall(self, kind: str, key: object = None) -> Any:
        """What `remember` was last given for this kind, or None if it had another key or the graph was edited since."""
        revision, stored_key, result = self._memo.get(kind, (-1, None, None))
        return result if revision == self.revision and stored_key == key else None

    def remember(self, kind: str, key: object, result: Result) -> Result:
        """Keep one derived result of each kind, to spare computing it again."""
        self._memo[kind] = self.revision, key, result
        return result

    def copy(self) -> Model:
        """For a copy of the graph. Both share the weight files."""
        copy = Model(self.proto, self.path)
        copy.opsets, copy.functions, copy.metadata = dict(self.opsets), dict(self.functions), dict(self.metadata)
        copy.files += self.files
        copy.step = self.step
        copy.operators, copy.spec, copy.fingerprint = dict(self.operators), self.spec, self.fingerprint
        return copy

    def take_history(self, original: Model, copies: Mapping[Value, Value]) -> None:
        """Once a copy of the graph is complete, take over what is known about the original."""
        if original.validated_revision == original.revision:
            self.validated_revision = self.revision
        if original.finished_revision == original.revision:
            self.finished_revision = self.revision
        table = self.modules = original.modules
        if table is not None and table.parameters is not None:
            self.modules = replace(table, parameters={copies[value] for value in table.parameters})

    def function_of(self, node: Node) -> FunctionProto | None:
        """The local function that `node` calls."""
        return self.functions.get((node.domain, node.op, node.proto.overload)) if self.functions else None


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import}
