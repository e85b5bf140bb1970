"""The names of input sizes, and the sizes that a file declares in terms of them."""

from collections.abc import Mapping

from onnx import TensorShapeProto, ValueInfoProto

from graphkit.analysis.inputs.bind import Binding
from graphkit.analysis.inputs.caches import is_cache_name
from graphkit.analysis.inputs.declared import UNNAMED, formula_in, is_number, tensor_type
from graphkit.analysis.shapes.data_propagation import is_tracked
from graphkit.errors import GraphkitError
from graphkit.ir import Array, Items, Shape, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import data_size, unknown_size
from graphkit.ops.values import conformed, symbols_for
from graphkit.symbolic import Dim, FormulaError, Symbol, as_symbol, identifier, parse, symbols_of, variable

_LARGEST_ELEMENT = 2**31 - 1  # fits an input of any index type


class Sizes:
    """The input symbols of one inference."""

    def __init__(self, binding: Binding, solved: Mapping[str, int]) -> None:
        self.binding = binding
        self.formulas = binding.formulas()
        self.solved = solved  # the only values at which the model runs
        self.symbols: dict[str, Symbol] = {}
        self.elements: dict[str, Symbol] = {}  # of small inputs, named after them
        self.spellings: dict[str, str] = {}  # the model's own text for a symbol
        self._parsed: dict[str, Dim] = {}
        self._recorded: dict[str, Dim] = {}

    def describe_inputs(self, inputs: list[Value], *, for_costs: bool) -> None:
        for value in inputs:
            value.forget()
            self._describe_input(value)
        for value in inputs:
            if for_costs or self.binding.checked_spec.rules_out_empty:
                self._rule_out_empty(value)
            if (is_tracked(value) and value.size) or _is_condition(value):
                value.data = symbols_for(value)
                self._name_elements(value, value.data, are_sizes=for_costs)
                if for_costs:
                    self._bind_elements(value, value.data)

    def _describe_input(self, value: Value) -> None:
        formulas = self.formulas.get(value)
        shape = None if formulas is None else tuple(map(self._input_size, formulas))
        declaration = self.binding.declaration(value)
        _describe(value, declaration, shape)
        if shape is None or declaration is None:
            value.why_unknown = f"the input {value.name!r} declares no shape; give it with --shape"
            return
        if value.items is not None:  # the tensors in a sequence may differ in their open sizes
            reason = f"the tensors in the input {value.name!r} may differ in size"
            common = tuple(size if isinstance(size, int) else unknown_size(reason) for size in shape)
            value.items = Items(self._input_symbol(identifier(f"{value.name}_length")), common)
        for size, dim in zip(shape, tensor_type(declaration.type).shape.dim, strict=True):
            symbol = as_symbol(size)
            if symbol is not None and isinstance(dim.dim_param, str) and dim.dim_param not in UNNAMED:
                self.spellings[symbol.name] = dim.dim_param
                self._parsed[dim.dim_param] = size

    def _rule_out_empty(self, value: Value) -> None:
        """Assume that sizes are at least 1, which keeps formulas short. Only a cache's length may be 0."""
        for size in () if is_cache_name(value.name) else value.dims or ():
            symbol = as_symbol(size)
            if symbol and not is_cache_name(symbol.name):
                symbol.low = 1

    def _name_elements(self, value: Value, data: Array, *, are_sizes: bool) -> None:
        """Name a small input's symbols after it. `are_sizes` assumes that none is a special value, such as -1."""
        for position, symbol in enumerate(symbols_of(data.flat)):
            symbol.name = identifier(value.name if data.size == 1 else f"{value.name}_at_{position}")
            while symbol.name in self.symbols or symbol.name in self.elements:
                symbol.name += "_"
            self.elements[symbol.name] = symbol
            if are_sizes:
                symbol.node = None

    def _bind_elements(self, value: Value, data: Array) -> None:
        """A number from `--dim` takes its symbol's place at once, since it may settle a branch or a loop's trips."""
        for position, symbol in enumerate(symbols_of(data.flat)):
            text = self.binding.free_dims.get(symbol.name, "")
            if text.isdecimal() and int(text) <= min(symbol.high, _LARGEST_ELEMENT):
                data.flat[position] = int(text)
        value.data = conformed(data, value)

    def fill_from_declaration(self, value: Value, reason: str) -> None:
        """Use what the file says of a value wherever no rule has answered."""
        declaration = self.binding.declaration(value)
        if declaration is None:
            return
        kind = tensor_type(declaration.type)
        declared = tuple(self._declared_size(dim, reason) for dim in kind.shape.dim) if kind.HasField("shape") else None
        if value.dims is None and value.items is None:
            _describe(value, declaration, declared)
        elif value.dims is not None and declared is not None and len(declared) == len(value.dims):
            value.dims = tuple(
                b if is_unknown(a) and not is_unknown(b) else a for a, b in zip(value.dims, declared, strict=True)
            )
        value.dtype = value.dtype or kind.elem_type

    def trust_declaration(self, value: Value) -> None:
        """Take the declaration as the truth, which it is in a graph whose shapes were recorded as it ran."""

        def size(name: str) -> Dim:
            if name in self.symbols or name in self.solved:
                return self._input_symbol(name)
            return self._recorded.get(name) or self._recorded.setdefault(name, data_size("size"))

        def recorded(dim: TensorShapeProto.Dimension) -> Dim:
            if is_number(dim):
                return dim.dim_value
            if not dim.dim_param:
                return data_size("size")
            if dim.dim_param not in self._parsed:
                self._parsed[dim.dim_param] = parse(formula_in(dim.dim_param), size)
            return self._parsed[dim.dim_param]

        if (declaration := self.binding.declaration(value)) is not None:
            kind = tensor_type(declaration.type)
            _describe(value, declaration, tuple(map(recorded, kind.shape.dim)) if kind.HasField("shape") else None)

    def _input_symbol(self, name: str) -> Dim:
        if name in self.solved:
            return self.solved[name]
        if name not in self.symbols:
            self.symbols[name] = Symbol(name)
        return variable(self.symbols[name])

    def _input_size(self, formula: str) -> Dim:
        if formula not in self._parsed:
            self._parsed[formula] = parse(formula, self._input_symbol)
        return self._parsed[formula]

    def _declared_size(self, dim: TensorShapeProto.Dimension, reason: str) -> Dim:
        def known(name: str) -> Dim:
            if name not in self.symbols and name not in self.solved:
                raise FormulaError(name)
            return self._input_symbol(name)

        if is_number(dim):
            return dim.dim_value
        try:
            return self._parsed.get(dim.dim_param) or parse(formula_in(str(dim.dim_param)), known)
        except GraphkitError:
            return unknown_size(reason)


def _describe(value: Value, declaration: ValueInfoProto | None, shape: Shape | None) -> None:
    if declaration is None:
        return
    declared = declaration.type
    value.dtype = tensor_type(declared).elem_type or value.dtype
    value.is_optional = declared.HasField("optional_type")
    if (declared.optional_type.elem_type if value.is_optional else declared).HasField("sequence_type"):
        value.items = Items(data_size("length"), shape)
    else:
        value.dims = shape


def _is_condition(value: Value) -> bool:
    return value.dtype == dtypes.BOOL and value.is_static and value.size == 1 and not value.is_optional
