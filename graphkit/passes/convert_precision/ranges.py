"""Numbers outside the 16-bit range that the graph itself shows: masks, epsilons, and very large or small weights."""

from collections.abc import Iterator
from math import inf

from graphkit.ir import Node, Tensor, Value, dtypes
from graphkit.ops import traits
from graphkit.passes.convert_precision.formats import Weights
from graphkit.passes.convert_precision.sites import SOFTMAX, Site, Sites, is_float32, is_op, known_integer, stored

_MASK = 3e38  # what an input that is added to attention scores may hold
_LONGEST = 1e6  # an open size
_SUMS = ("Add", "Sub", "Sum", "Neg", "Abs", "CumSum", "ReduceSum", "ReduceMean", "ReduceMin", "ReduceMax")
_BOUNDS = ("Clip", "Min", "Max")
_STATISTICS = ("ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Sqrt", "Pow")
_TOTALS = ("ReduceSum", "ReduceL1", "ReduceSumSquare", "CumSum")


class Ranges:
    def __init__(self, sites: Sites, weights: Weights) -> None:
        self._sites, self._weights, self._half = sites, weights, sites.half
        self.large: dict[Value, float] = {}  # the magnitude that each may reach
        self.masks: set[Value] = set()  # Those of them that may be clipped, since they only stand for infinity.
        self._open_sizes: set[Value] = set()  # and what grows with them
        self._small: dict[Value, float] = {}
        self._find_sources()

    def kept(self) -> Iterator[tuple[Site, str]]:
        for site in self._sites.sweep:
            if self._half.limit < _LONGEST and _sums_open_axis(site.node):
                self._open_sizes.update(site.writes)
                self.large |= dict.fromkeys(site.writes, _LONGEST)
                yield site, "a sum over an axis of any length"
            if reason := self._follow_large(site):
                yield site, reason
            if reason := self._follow_small(site):
                yield site, reason
                yield from ((each, reason) for each in self._statistic_before(site))

    def may_clip(self, site: Site, value: Value) -> bool:
        """Whether `site` computes the same if this large input is clipped to the 16-bit range."""
        node = site.node
        if is_op(node, *_BOUNDS) and stored(value):
            data = [each for each in site.reads if not stored(each)]
            return not any(each in self.large for each in data) and _is_idle_bound(node, value)
        if value not in self.masks:
            return False
        if is_op(node, "Where") and stored(value) and all(is_op(user, *SOFTMAX) for user in node.output.users):
            return not node.output.exports
        return bool(site.macs) and site.is_attention

    def _find_sources(self) -> None:
        sites, half = self._sites, self._half
        for value in sites.readers:
            tensor = _filling(value) or value.tensor
            peak = self._weights.peak(tensor) if tensor else 0.0
            if 0 < peak < half.smallest:
                self._small[value] = peak
            elif tensor and peak > half.limit:
                is_mask = _is_mask(tensor, half.limit)
                if is_mask or peak > half.largest:
                    self.large[value] = peak
                if is_mask:
                    self.masks.add(value)
        for value in sites.graph.required_inputs:
            is_named_so = any(word in value.name.lower() for word in ("mask", "bias"))
            if is_float32(value) and is_named_so and self._is_added_to_scores(value):
                self.large[value] = max(_MASK, 2 * half.limit)
                self.masks.add(value)
        if half.limit < _LONGEST:
            self._open_sizes = _open_sizes(sites)
            self.large |= dict.fromkeys(filter(is_float32, self._open_sizes), _LONGEST)

    def _is_added_to_scores(self, mask: Value) -> bool:
        pending, seen = [(mask, False)], set()
        while pending:
            value, is_added = pending.pop()
            for site in self._sites.readers.get(value, ()):
                if (is_added and is_op(site.node, *SOFTMAX)) or site.is_attention:
                    return True
                if site not in seen and (site.kind != "computes" or is_op(site.node, "Add")):
                    seen.add(site)
                    pending += ((each, is_added or site.kind == "computes") for each in site.writes)
        return False

    def _follow_large(self, site: Site) -> str:
        large = [value for value in site.reads if value in self.large and not self.may_clip(site, value)]
        if not large:
            return ""
        node, magnitude = site.node, max(self.large[value] for value in large)
        is_mask = self.masks.issuperset(large)
        is_weight = not is_mask and any(map(stored, large))
        if site.is_product and not is_mask and not is_weight:
            return ""  # A run will show what it needs.
        if is_op(node, "Mul", "Div"):
            magnitude = self._scaled(node, magnitude, large)
        elif site.kind == "computes" and not is_op(node, *_SUMS, *_BOUNDS):
            magnitude = 0
        is_size = not self._open_sizes.isdisjoint(large)
        if magnitude > self._half.limit:
            self.large |= dict.fromkeys(site.writes, magnitude)
            if is_mask:
                self.masks.update(site.writes)
            if is_size:
                self._open_sizes.update(site.writes)
        if is_mask:
            return f"a mask beyond the range of {self._half.name}"
        return f"{'a size or a sum that may grow' if is_size else 'a constant'} beyond the range of {self._half.name}"

    def _follow_small(self, site: Site) -> str:
        small = [value for value in site.reads if value in self._small and not _is_bias(site, value)]
        if not small:
            return ""
        node, magnitude = site.node, min(self._small[value] for value in small)
        is_inverted = is_op(node, "Reciprocal") or (is_op(node, "Div") and stored(node.inputs[0]) is not None)
        if is_op(node, "Pow") and (exponent := stored(node.inputs[1])) and exponent.size == 1:
            magnitude **= max(min(float(exponent.array().item()), 2), -2)
        elif is_op(node, "Sqrt"):
            magnitude **= 0.5
        elif is_inverted:
            magnitude = 1 / magnitude
        elif is_op(node, "Mul", "Div"):
            magnitude = self._scaled(node, magnitude, small) or 1
        elif site.kind == "computes" and not (is_op(node, "Add", *_BOUNDS) and all(map(_is_scalar, small))):
            magnitude = 1
        if magnitude < self._half.smallest:
            self._small |= dict.fromkeys(site.writes, magnitude)
        elif magnitude > self._half.limit:
            self.large |= dict.fromkeys(site.writes, magnitude)
        is_weight = any(stored(value) and not _is_scalar(value) for value in small)
        return f"{'a weight' if is_weight else 'an epsilon or factor'} too small for {self._half.name}"

    def _scaled(self, node: Node, magnitude: float, extreme: list[Value]) -> float:
        """The magnitude after a Mul or Div, or 0 if the extreme value is the divisor."""
        if node.op == "Div" and node.inputs[1] in extreme:
            return 0.0
        other = next((value for value in node.inputs if value not in extreme), extreme[0])
        tensor = stored(other)
        peak = self._weights.peak(tensor) if tensor else self.large.get(other) or self._small.get(other, 1.0)
        return magnitude * peak if node.op == "Mul" else magnitude / peak if peak else inf

    def _statistic_before(self, site: Site) -> Iterator[Site]:
        """An epsilon matters where the variance beside it is as small, so that must not underflow either."""
        pending = list(site.reads) if is_op(site.node, "Add", *_BOUNDS) else []
        while pending:
            earlier = self._sites.writer.get(pending.pop())
            if earlier is None:
                continue
            is_square = is_op(earlier.node, "Pow") or (is_op(earlier.node, "Mul") and len(set(earlier.reads)) == 1)
            if is_square or is_op(earlier.node, *_STATISTICS):
                yield earlier
                pending += () if is_square else earlier.reads


def _filling(value: Value) -> Tensor | None:
    producer = value.producer
    return producer.attrs.get("value") if producer and is_op(producer, "ConstantOfShape") else None


def _is_scalar(value: Value) -> bool:
    return value.tensor is None or value.tensor.size == 1


def _is_bias(site: Site, value: Value) -> bool:
    """A tiny bias is lost in the sum, whatever its type."""
    is_added = is_op(site.node, "Add", "Sub") or (bool(site.macs) and site.node.input(2) is value)
    return is_added and not _is_scalar(value)


def _is_mask(tensor: Tensor, limit: float) -> bool:
    """Whether its only large numbers are negative, and all alike."""
    data = tensor.array()
    large = data[(abs(data) > limit) & (abs(data) < inf)]
    return bool(large.max() == large.min() < 0) and (tensor.size == 1 or bool(((data == 0) | (data < -limit)).all()))


def _is_idle_bound(node: Node, bound: Value) -> bool:
    """Whether the bound lies on the far side of every number in range, as in Max(x, -1e30)."""
    assert bound.tensor is not None
    is_lower = node.op == "Max" or (node.op == "Clip" and node.input(1) is bound)
    data = bound.tensor.array()
    return bool((data < 0).all() if is_lower else (data > 0).all())


def _sums_open_axis(node: Node) -> bool:
    """Such a sum may overflow on a longer input than any sample, as in a mean over the tokens of a text."""
    if not is_op(node, *_TOTALS):
        return False
    dims = node.inputs[0].dims or ()
    if node.op == "CumSum":
        axis = known_integer(node.inputs[1])
        return bool(dims) and axis is not None and not isinstance(dims[axis], int)
    before, after = (sum(not isinstance(size, int) for size in each) for each in (dims, node.output.dims or ()))
    return after < before


def _open_sizes(sites: Sites) -> set[Value]:
    """Open sizes, the positions up to them, and their sums and products."""
    found: set[Value] = set()
    for node in sites.graph.walk():
        operator = traits(node)
        if is_op(node, "Shape", "Size"):
            is_open = not node.inputs[0].is_static
        else:
            carries = is_op(node, "Cast", "Range", "Add", "Sub", "Mul", "ReduceProd") or 0 in operator.moves
            data = node.inputs[:1] if 0 in operator.moves and 1 not in operator.moves else node.inputs
            is_open = carries and any(value in found and value.dtype in dtypes.INTEGERS for value in data)
        found.update(value for value in node.outputs if is_open and not _is_known(value))
    return found


def _is_known(value: Value) -> bool:
    data = value.data
    return data is not None and (data.dtype != object or all(isinstance(each, int | float) for each in data.flat))
