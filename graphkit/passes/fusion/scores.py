"""Reads what happens to attention's scores, from the product that makes them to the one that weighs the values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf, prod
from typing import NamedTuple

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import array, axis_of
from graphkit.passes.fusion import facts
from graphkit.passes.fusion.draft import Lookalike
from graphkit.passes.fusion.facts import filling, is_idle, is_reshape, maker, origin, readers, scaling
from graphkit.passes.fusion.products import PRODUCTS, Product, product_of, swaps_matrix
from graphkit.passes.fusion.sizes import exact_quotient
from graphkit.passes.rules.facts import is_plain, same_size
from graphkit.passes.rules.transposes import order_of
from graphkit.symbolic import Dim

_MAX_STEPS = 16
# The search passes more operators than attention may hold, so that the log can name the one in the way.
_ON_THE_WAY = (
    "Add", "Sub", "Mul", "Div", "Neg", "Where", "Tanh", "Max", "Min", "Clip", "Cast", "CastLike", "Identity", "Dropout",
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice", "QuantizeLinear", "DequantizeLinear",
)  # fmt: skip

Path = list[tuple[Value, Node]]  # Each node comes with the input by which the scores reach it.


class Operand(NamedTuple):
    """A tensor that is broadcast against the scores while they have the shape `frame`."""

    value: Value
    frame: Shape
    is_flipped: bool


class Bias(NamedTuple):
    operand: Operand
    amount: float  # The operand is added this many times.


class Fill(NamedTuple):
    operand: Operand
    amount: float  # This replaces the scores where the operand is `when`.
    when: bool


class Floor(NamedTuple):
    amount: float  # No score stays below this.


def paths_from_products(value: Value, graph_of: Node, depth: int = _MAX_STEPS) -> Iterator[tuple[Node, Path]]:
    """Each product that `value` may be the scores of. Which summand is the bias shows only later."""
    node = maker(value)
    if node is None or node.graph is not graph_of.graph:
        return
    if node.op in PRODUCTS:
        yield node, []
    elif node.op in _ON_THE_WAY and depth:
        inputs = node.inputs[1:] if node.op == "Where" else node.inputs
        for each in inputs if node.op in ("Add", "Mul", "Where", "Max", "Concat") else inputs[:1]:
            if not readers(each)[2:]:
                yield from (
                    (first, [*path, (each, node)]) for first, path in paths_from_products(each, node, depth - 1)
                )


def paths_to_products(value: Value, depth: int = _MAX_STEPS) -> Iterator[Path]:
    for node in readers(value):
        if node.graph is value.graph and is_plain(node):
            if node.op in PRODUCTS:
                yield [(value, node)]
            elif node.op in _ON_THE_WAY and depth:
                yield from ([(value, node), *path] for path in paths_to_products(node.output, depth - 1))


@dataclass
class Scores:
    """`softmax(masks(cap * tanh(scale * factors * a @ b))) * gain`, where a flip transposes each matrix."""

    first: Product
    frame: Shape  # This is their present shape. A mask may blur the inferred one.
    is_flipped: bool
    group: Dim = 1  # The first product stacks this many heads in its rows.
    was_flipped: bool = False
    scale: float = 1.0
    factors: list[tuple[str, Operand]] = field(default_factory=list)  # Each is a Mul or Div by a tensor.
    cap: float | None = None
    masks: list[Bias | Fill | Floor] = field(default_factory=list)
    keys_first: bool = False  # Whether `a` holds the keys, so that the softmax runs down the columns of `a @ b`.
    softmax_type: int = dtypes.UNDEFINED
    probabilities: Operand | None = None
    gain: float = 1.0
    is_guarded: bool = False  # Whether a row of NaN becomes zeros.
    is_zeroed: bool = False  # Whether the last mask's positions are set to 0 after the softmax.
    is_shown: bool = False  # Whether anything else reads the probabilities.
    frames: dict[Value, Shape] = field(default_factory=dict)
    _helpers: set[Node] = field(default_factory=set)  # These read the scores on behalf of a later step.

    @property
    def has_shallow_fill(self) -> bool:
        """Whether float16 scores are replaced by a finite number. No float16 is so low that adding it does the same."""
        is_filled = any(isinstance(step, Fill) and step.amount > -inf for step in self.masks)
        return is_filled and self.first.node.output.dtype == dtypes.FLOAT16

    @staticmethod
    def read(first: Node, path: Path) -> "Scores":
        """`path` leads through the softmax to the second product."""
        product = product_of(first)
        scores = Scores(product, first.output.shape, swaps_matrix(product.result_order))
        for value, node in path:
            scores.frames[value] = scores.frame
            if node is not path[-1][1]:
                scores._follow(value, node)
        scores._check_readers(path)
        return scores

    @property
    def matrix(self) -> Shape:
        """The rows and columns at present."""
        own = self.first.node.output.shape[-2:]
        own = own[0] // self.group, own[1]
        return own if self.is_flipped == swaps_matrix(self.first.result_order) else own[::-1]

    def check_matrix(self) -> None:
        if self.frame[-2:] != self.matrix:
            raise Lookalike("a Reshape mixes the rows of its scores with the heads")

    def _unstack(self) -> None:
        """Grouped heads may be stacked for the product, and be taken apart for the first mask."""
        is_untouched = self.group == 1 and not (self.masks or self.factors or self.is_flipped or self.was_flipped)
        if is_untouched and len(self.frame) > 1:
            self.group = exact_quotient(self.matrix[0], self.frame[-2]) or 1

    def _check_readers(self, path: Path) -> None:
        is_probability = False
        for value, node in path:
            if value.exports or any(each is not node and each not in self._helpers for each in readers(value)):
                if not is_probability or self.is_zeroed:
                    raise Lookalike("its scores are used elsewhere too, so they would be computed twice")
                self.is_shown = True
            is_probability |= node.op == "Softmax"

    def _follow(self, value: Value, node: Node) -> None:
        if is_idle(node) or (node.op in ("Cast", "CastLike") and node.output.dtype in dtypes.FLOATS):
            return
        if node.op == "Transpose":
            if swaps_matrix(order_of(node)):
                self.check_matrix()
                self.was_flipped = True
                self.frame, self.is_flipped = (*self.frame[:-2], *self.frame[:-3:-1]), not self.is_flipped
        elif is_reshape(node):
            shape = node.output.shape
            if not shape or not same_size(shape[-1], self.frame[-1]) or not same_size(prod(shape), prod(self.frame)):
                raise Lookalike("a Reshape changes the rows of its scores")
            self.frame = shape
        elif node.op == "Softmax":
            self._softmax(node)
        elif (found := scaling(node)) and found[0] is value:
            self._scale(found[1])
        elif not (self._after_softmax if self.probabilities else self._before_softmax)(value, node):
            place = "its softmax and the values" if self.probabilities else "its product and its softmax"
            raise Lookalike(f"Attention has no place for the {node.op} between {place}")
        self.frame = (1,) * (node.output.rank - len(self.frame)) + self.frame

    def _softmax(self, node: Node) -> None:
        rank = len(self.frame)
        axis = axis_of(node.attrs.get("axis", -1 if node.opset >= 13 else 1), rank) - rank
        if axis != -1 and (axis != -2 or node.opset < 13):
            raise Lookalike("its softmax does not run over the keys")
        if axis == -2:
            self.check_matrix()
        self.keys_first, self.softmax_type = (axis == -2) != self.is_flipped, node.output.dtype
        if self.keys_first and self.group != 1:
            raise Lookalike("its softmax runs over a part of the keys")
        self.probabilities = Operand(node.output, self.frame, self.is_flipped)

    def _scale(self, factor: float) -> None:
        if self.probabilities:
            self.gain *= factor
            return
        if factor < 0 and not all(isinstance(mask, Bias) for mask in self.masks):
            raise Lookalike("its scores are negated after they are masked")
        self.masks = [mask._replace(amount=mask.amount * factor) for mask in self.masks]
        if self.cap is None:
            self.scale *= factor
        else:
            self.cap *= factor

    def _operand(self, value: Value) -> Operand:
        self._unstack()
        self.check_matrix()
        frame = (1,) * (value.rank - len(self.frame)) + self.frame
        if any(own == 1 and size != 1 for own, size in zip(frame[::-1], value.shape[::-1], strict=False)):
            raise Lookalike("its mask is larger than its scores")
        return Operand(value, frame, self.is_flipped)

    def _before_softmax(self, value: Value, node: Node) -> bool:
        others = [each for each in node.inputs if each is not value]
        is_first, is_bare = node.inputs[0] is value, not self.masks and self.cap is None
        if node.op == "Tanh" and is_bare:
            self.cap = 1.0
        elif node.op == "Where" and len(others) == 2 and (amount := filling(others[1])) is not None:
            self.masks.append(Fill(self._operand(others[0]), amount, when=node.inputs[2] is value))
        elif len(others) != 1 or len(node.inputs) != 2:
            return False
        elif node.op == "Sub" and self._is_row_maximum(others[0], value, node):
            self._helpers.add(others[0].producer)  # type: ignore[arg-type]
        elif node.op in ("Add", "Sub"):
            self.masks.append(Bias(self._operand(others[0]), 1.0 if node.op == "Add" else -1.0))
        elif node.op in ("Max", "Clip") and (amount := filling(others[0])) is not None:
            self.masks.append(Floor(amount))
        elif node.op in ("Mul", "Div") and is_bare and (is_first or node.op == "Mul"):
            self.factors.append((node.op, self._operand(others[0])))
        else:
            return False
        return True

    def _is_row_maximum(self, other: Value, value: Value, node: Node) -> bool:
        """A softmax gives the same result without that being subtracted just before it."""
        peak, softmax = maker(other, "ReduceMax"), facts.sole_reader(node.output)
        if peak is None or peak.inputs[0] is not value or facts.sole_reader(other) is not node or softmax is None:
            return False
        axis = softmax.attrs.get("axis", -1) % value.rank
        return softmax.op == "Softmax" and peak.attrs.get("keepdims", 1) and facts.reduced_axes(peak) == (axis,)

    def _after_softmax(self, value: Value, node: Node) -> bool:
        if node.op != "Where" or node.inputs.count(value) != 1:
            return False
        condition, when = origin(node.inputs[0]), node.inputs[2] is value
        if filling(node.inputs[1 if when else 2]) != 0:
            return False
        test = maker(condition, "IsNaN")
        if test and when and origin(test.inputs[0]) is origin(value):
            self.is_guarded = True
            if facts.sole_reader(condition) and facts.sole_reader(node.inputs[0]):
                self._helpers.add(test)
            return True
        if condition.is_fixed and (array(condition) != when).all():
            return True  # Folding has shown that the guard never acts.
        if when and self._finds_empty_rows(condition):
            self.is_guarded = True
            return True
        last = self.masks[-1] if self.masks else None
        if not isinstance(last, Fill) or last.when != when or not facts.are_equal(last.operand.value, condition):
            return False
        self.is_guarded = self.is_zeroed = last.operand[1:] == (self.frame, self.is_flipped)
        return self.is_zeroed

    def _finds_empty_rows(self, condition: Value) -> bool:
        """Whether it is true just where a whole row of the only mask is -inf. ONNX's own Attention is guarded so."""
        test = maker(condition, "Equal")
        peak = maker(test.inputs[0], "ReduceMax") if test and facts.number(test.inputs[1]) == -inf else None
        if peak is None or len(self.masks) != 1 or not isinstance(bias := self.masks[0], Bias) or bias.amount <= 0:
            return False
        is_over_keys = facts.reduced_axes(peak) == (peak.inputs[0].rank - 1,) and self.is_flipped == self.keys_first
        is_aligned = peak.attrs.get("keepdims", 1) and bias.operand[1:] == (self.frame, self.is_flipped)
        return is_over_keys and is_aligned and facts.are_equal(peak.inputs[0], bias.operand.value)
