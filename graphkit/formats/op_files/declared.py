"""An operator whose shapes and cost are formulas over the sizes of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from graphkit.errors import ShapeError, Unknown, UsageError
from graphkit.formats.op_files.expression import ATTRIBUTE, Expression
from graphkit.ir import Node, Shape, Value, format_shape
from graphkit.ops import Context, Cost, Operator, broadcast, data_size, elements, equate
from graphkit.symbolic import Dim, FormulaError, bounds


class Pattern(NamedTuple):
    """A shape as the file spells it. `gap` is the position of its `...`."""

    sizes: Sequence[Expression]
    gap: int | None


class SizeMatch(NamedTuple):
    """Matches one size of an input to its pattern. It defines the name `binds`, or else checks that both agree."""

    input: str
    position: int  # in Pattern.sizes
    binds: str | None


@dataclass(eq=False)
class Declared(Operator):
    where: str
    inputs: Mapping[str, Pattern | None]  # None: any shape
    matches: Sequence[SizeMatch]
    outputs: Mapping[str, Pattern | str | None]  # a name: that input's shape; None: the one that the model stores
    dtypes: Mapping[str, int | str]  # a name: that input's type
    attrs: Mapping[str, Any]  # defaults
    macs: Expression | None
    flops: Expression | None

    @property
    def lacks(self) -> tuple[str, ...]:
        without_shapes = ("shape", "infer") if None in self.outputs.values() else ()
        return ("cost", *without_shapes) if self.macs is None else without_shapes

    def infer(self, node: Node, context: Context) -> None:
        if any(node.outputs[len(self.outputs) :]):
            counts = f"{node} has {len(node.outputs)} outputs, but it lists {len(self.outputs)}"
            raise UsageError(f"{self.where}, key 'outputs': {counts}")
        super().infer(node, context)
        with suppress(Unknown):
            self.cost(node)  # a mistake in the formula stops the run here; later it would leave the node uncounted

    def dtype(self, node: Node) -> list[int]:
        if not node.inputs and len(self.dtypes) < len(self.outputs):
            problem = f"{node} has no input to take a type from, so give each output's, as {{y: float32}}"
            raise UsageError(f"{self.where}, key 'dtypes': {problem}")
        types = {name: node.input(index).dtype for index, name in enumerate(self.inputs)}
        given = [self.dtypes.get(name, node.input(0).dtype) for name in self.outputs]
        return [types[each] if isinstance(each, str) else each for each in given]

    def shape(self, node: Node) -> list[Shape | None]:
        scope = _Scope(self, node)
        shapes: list[Shape | None] = []
        for (name, pattern), value in zip(self.outputs.items(), node.outputs, strict=False):
            if pattern is None or not value:
                value.why_unknown = f"{self.where}, key 'outputs': the shape of {name!r} is not filled in"
                shapes.append(None)
            else:
                shapes.append(scope.tensors[pattern].shape if isinstance(pattern, str) else scope.spelled_out(pattern))
        return shapes

    def cost(self, node: Node) -> Cost:
        """The formulas in its operator file give the cost."""
        if self.macs is None:
            raise Unknown(f"{self.where}, key 'macs': it is not filled in; write 0 if the operator has no MACs")
        scope = _Scope(self, node)
        macs = scope.count(self.macs)
        return Cost({self.macs.text: macs}, 0 if self.flops is None else scope.count(self.flops) - 2 * macs)


class _Sizes(tuple[Dim, ...]):
    """A tensor in a formula: its shape, which can be indexed."""

    tensor: Value


def _data_size(limit: object) -> Dim:
    if not isinstance(limit, Dim) or bounds(limit)[1] < 0:
        raise FormulaError(f"data() takes the largest possible size, not {limit}")
    return data_size("size", limit)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "size": prod,
    "rank": len,
    "value": lambda sizes: elements(sizes.tensor) if sizes else elements(sizes.tensor)[0],
    "data": _data_size,
}


class _Scope:
    """What the names in a declaration stand for at one node."""

    def __init__(self, declared: Declared, node: Node) -> None:
        self.declared, self.node = declared, node
        self.tensors = dict(zip(declared.inputs, node.inputs_padded(len(declared.inputs)), strict=True))
        self.sizes: dict[str, Dim] = {}
        self.gaps: dict[str, Unknown | FormulaError] = {}  # why a name, or `...`, has no value here
        self.leading: Shape = ()
        try:
            self._match()
        except ShapeError as error:
            raise ShapeError(f"{declared.where}, key 'inputs': {error}") from None
        self.tensors |= zip(declared.outputs, node.outputs, strict=False)

    def _match(self) -> None:
        patterns = {name: pattern for name, pattern in self.declared.inputs.items() if pattern is not None}
        found = {name: self._named_sizes(name, pattern) for name, pattern in patterns.items()}
        for name, position, binds in self.declared.matches:
            sizes, formula = found[name], patterns[name].sizes[position]
            if sizes is None:
                if binds:
                    self.gaps[binds] = self._why_unknown(name)
                continue
            size, missing = sizes[position], [each for each in formula.names if each in self.gaps]
            if missing == [formula.text]:  # an input that is omitted or unknown would have bound it
                binds = missing.pop()
                del self.gaps[binds]
            try:
                if binds:
                    self.sizes[binds] = size if binds == formula.text else self._solved(formula, binds, size)
                if not missing:
                    equate(self._value(formula), size, f"for {formula.text} in {name!r}, the sizes")
            except Unknown as gap:
                if binds:
                    self.sizes.pop(binds, None)
                    self.gaps[binds] = gap

    def _named_sizes(self, name: str, pattern: Pattern) -> Shape | None:
        """An input's sizes, without those that `...` stands for."""
        value, count, gap = self.tensors[name], len(pattern.sizes), pattern.gap
        if value.dims is None:
            if value and gap is not None:
                self.gaps["..."] = self._why_unknown(name)
            return None
        extra = value.rank - count
        if extra < 0 or (extra and gap is None):
            wanted = f"{'' if gap is None else 'at least '}{count}"
            raise ShapeError(f"{name!r} is declared with {wanted} axes, but is {format_shape(value.dims)}")
        if gap is None:
            return value.dims
        self.leading = broadcast(self.leading, value.dims[gap : gap + extra])
        return value.dims[:gap] + value.dims[gap + extra :]

    def _why_unknown(self, name: str) -> Unknown | FormulaError:
        value = self.tensors.get(name)
        if not value:
            return FormulaError(f"it needs {name!r}, which {self.node} does not have")
        return Unknown(value.why_unknown or f"the shape of {value.name!r} is unknown")

    def _solved(self, formula: Expression, name: str, size: Dim) -> Dim:
        """The value of `name` at which a formula that is linear in it comes to `size`."""
        self.sizes[name] = 0
        offset = self._value(formula)
        self.sizes[name] = 1
        slope = self._value(formula) - offset
        if slope == 0:
            raise Unknown(f"{formula.where}: {formula.text} does not determine {name} at {self.node}")
        return (size - offset) // slope

    def _value(self, formula: Expression) -> Dim:
        return formula.value(self._lookup, _FUNCTIONS)

    def _lookup(self, name: str) -> Any:
        if name in self.sizes:
            return self.sizes[name]
        if name in self.gaps:
            raise self.gaps[name]
        if name.startswith(ATTRIBUTE):
            return self._attribute(name.removeprefix(ATTRIBUTE))
        value = self.tensors.get(name)
        sizes = _Sizes(value.shape if value else (0,))  # an omitted tensor is empty
        sizes.tensor = Value("") if value is None else value
        return sizes

    def _attribute(self, name: str) -> Any:
        given = {**self.declared.attrs, **self.node.attrs}
        if name not in given:
            has = ", ".join(map(repr, self.node.attrs)) or "none"
            raise FormulaError(f"{self.node} has no attribute {name!r} (it has {has}); give a default under `attrs`")
        return list(map(_whole, given[name])) if isinstance(given[name], list) else _whole(given[name])

    def count(self, formula: Expression) -> Dim:
        number = self._value(formula)
        if bounds(number)[1] < 0:
            raise UsageError(f"{formula.where}: {formula.text} comes to {number} at {self.node}, which is negative")
        return number

    def spelled_out(self, pattern: Pattern) -> Shape:
        sizes = tuple(map(self.count, pattern.sizes))
        if pattern.gap is None:
            return sizes
        if "..." in self.gaps:
            raise self.gaps["..."]
        return sizes[: pattern.gap] + self.leading + sizes[pattern.gap :]


def _whole(number: object) -> object:
    return int(number) if isinstance(number, float | bool) and float(number).is_integer() else number
