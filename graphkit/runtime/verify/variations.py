"""Sizes and values that steer a model another way than those that it has run on."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphkit.analysis.inputs.steering import Steering
from graphkit.ir import Array, Value, dtypes
from graphkit.runtime.verify.difference import is_float, plain
from graphkit.runtime.verify.draws import KNOB, Sizes
from graphkit.symbolic import Expr, Symbol, as_symbol, substituter

_NEARBY = 16  # Within this distance every size is tried, which finds remainders too.
_FARTHEST = 1 << 17
_MOST_NUMBERS = 8


def steering_sizes(steering: Steering, sizes: Sizes, all_sizes: Callable[[Sizes], Sizes]) -> Iterator[Sizes]:
    """Sizes that each turn some comparison another way than `sizes` does. Symbols are matched by name."""
    own = {symbol.name: symbol for symbol in sizes}
    for difference in steering.differences:
        for symbol in sorted(difference.symbols, key=lambda each: each.name):
            if symbol.name in own:

                def at(size: int, symbol: Symbol = own[symbol.name], difference: Expr = difference) -> int | None:
                    return _evaluated(difference, all_sizes(sizes | {symbol: size}))

                yield from (sizes | {own[symbol.name]: size} for size in _crossings(at, sizes[own[symbol.name]]))
    for length, numbers in steering.lengths.items():
        if (lone := as_symbol(length)) is not None and lone.name in own:
            for number in numbers[:_MOST_NUMBERS]:
                yield from (sizes | {own[lone.name]: int(number) + step} for step in (0, 1, -1) if number + step > 0)


def with_changed_caps(steerings: list[Steering]) -> list[Steering]:
    """A long input is dear, so a cap on a size is sought out only if some version of the model lacks it."""
    shared = set.intersection(*(set(each.caps) for each in steerings))

    def gaps(steering: Steering) -> list[Expr]:
        found = (size - number for number, sizes in steering.caps.items() if number not in shared for size in sizes)
        return [gap for gap in found if isinstance(gap, Expr)]

    return [each._replace(differences=each.differences + gaps(each)) for each in steerings]


def steering_values(steering: Steering, name: str, data: Array, random: np.random.Generator) -> Iterator[Array]:
    """Variants of an input that meet, pass and fall short of each number that it is compared with."""
    numbers = [number for value, each in steering.numbers.items() if value.name == name for number in each]
    for difference in steering.differences if data.size == 1 and not is_float(data) else ():
        if len(difference.symbols) == 1 and (symbol := next(iter(difference.symbols))).name == name:
            at = lambda number: _evaluated(difference, {symbol: number})  # noqa: B023, E731
            yield from (
                np.full_like(data, number) for number in _crossings(at, int(data.item())) if _fits(number, data)
            )
    for number in list(dict.fromkeys(numbers))[:_MOST_NUMBERS]:
        margin = max(abs(number) / 4, 0.25) if is_float(data) else 1
        around = [each for each in (number, number + margin, number - margin) if _fits(each, data)]
        if data.size > KNOB and around:
            yield np.where(random.random(data.shape) < 0.3, random.choice(around, data.shape), data).astype(data.dtype)
        yield from (np.full_like(data, each) for each in around[: 1 if data.size > KNOB and is_float(data) else 3])
        if data.size > KNOB and is_float(data):  # These steer a mean or a sum too.
            spread = np.abs(plain(data)) * margin
            yield from ((number + sign * (margin + spread)).astype(data.dtype) for sign in (1, -1))


def overriding_values(value: Value, random: np.random.Generator) -> Iterator[Array]:
    """Values that a caller might give in the place of an initializer, the likeliest to be valid first."""
    assert value.tensor is not None
    if value.dtype not in dtypes.PLAIN:
        return
    data = value.tensor.array()
    if is_float(data):
        with np.errstate(all="ignore"):  # Signs stay, since a variance must be positive.
            moved = np.where(data == 0, 0.25, data) * (1.1 + 0.4 * random.random(data.shape, np.float32))
            yield np.asarray(moved).astype(data.dtype)
    elif value.dtype == dtypes.BOOL:
        yield np.asarray(~data)
    else:
        others = (np.flip(data), data + 1, data - 1, data * 2)
        yield from (np.array(other, data.dtype) for other in others if not np.array_equal(other, data))


def _fits(number: float, data: Any) -> bool:
    if is_float(data):
        return True
    return data.dtype.kind in "iu" and np.iinfo(data.dtype).min <= number <= np.iinfo(data.dtype).max


def _evaluated(formula: Expr, sizes: Sizes) -> int | None:
    by_name = {symbol.name: size for symbol, size in sizes.items()}
    try:
        result = substituter({each: by_name[each.name] for each in formula.symbols})(formula)
    except (KeyError, ZeroDivisionError):
        return None
    return result if isinstance(result, int) else None


def _crossings(formula: Callable[[int], int | None], start: int) -> list[int]:
    """For each sign that the formula does not have at `start`, a nearby argument where it has it."""

    def sign(argument: int) -> int | None:
        result = formula(argument)
        return None if result is None else (result > 0) - (result < 0)

    first = sign(start)
    if first is None:
        return []
    found: dict[int | None, int] = {first: start, None: start}
    for argument in sorted(range(max(start - _NEARBY, 1), start + _NEARBY), key=lambda each: abs(each - start)):
        found.setdefault(sign(argument), argument)
    for end in (_FARTHEST, 0):
        near = start
        for _ in range(2):  # The formula may reach zero first, and then pass it.
            own, far = sign(near), end
            if sign(far) == own:
                break
            while abs(far - near) > 1:
                middle = (near + far) // 2
                near, far = (middle, far) if sign(middle) == own else (near, middle)
            found.setdefault(sign(far), far)
            near = far
    return [argument for argument in found.values() if argument != start]
