"""What a graph and all its bodies share."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, ModelProto

from graphkit.ir.storage import WeightFile

if TYPE_CHECKING:
    from graphkit.ir.node import Node
    from graphkit.ir.tensor import Array
    from graphkit.ir.value import Value

FunctionKey = tuple[str, str, str]  # domain, name, overload


@dataclass
class ModuleTable:
    """What a PyTorch model says about its modules and weights, and a bare graph cannot."""

    aliases: dict[str, str] = field(default_factory=dict)  # every name of a module, to its first
    called: set[str] = field(default_factory=set)
    parameters: set[Value] | None = None  # the initializers that are parameters; None: go by use
    module_params: dict[str, int] = field(default_factory=dict)  # inclusive, by first name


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

        # What the user has added.
        self.operators: dict[tuple[str | None, str], Any] = {}  # by domain (None: any) and name
        self.feeds: dict[str, Array] | None = None  # real inputs
        self.dims: dict[str, str] = {}  # formulas for symbols that are no input's size
        self.known_dims: set[str] = set()  # symbols that it has or had; a rewrite may remove one
        self.given: set[tuple[object, ...]] = set()  # each size, value and file that has been applied
        self.has_given_inputs = False

        self.revision = 0  # goes up with every edit
        self.inference: Any = None  # the latest, kept until the next edit
        self.observed: Any = None  # what the real inputs showed, likewise
        self.names: set[str] | None = None  # of all values and nodes, once a fresh one was needed
        self.name_counts: dict[str, int] = {}

    @property
    def ir_version(self) -> int:
        return self.proto.ir_version

    def function_of(self, node: Node) -> FunctionProto | None:
        """The local function that `node` calls."""
        return self.functions.get((node.domain, node.op, node.proto.overload)) if self.functions else None


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import}
