"""The optimizers, as torch runs them on a CPU: with its defaults, and on one parameter after another."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from graphkit.errors import no_such


class Optimizer(NamedTuple):
    name: str
    states: int  # tensors of the parameter's size that it keeps between steps
    flops: int  # for each element, by the rules of the operators that it calls
    is_adaptive: bool = False  # It divides by the root of a running mean of squares.

    def counter_bytes(self, parameters: int) -> int:
        """It counts its steps in one float32 for each parameter tensor."""
        return 4 * parameters if self.is_adaptive else 0

    def scratch_bytes(self, sizes: Sequence[int]) -> int:
        """The most bytes in temporaries: a root and its quotient, while the previous quotient is still held."""
        return max(before + 2 * size for before, size in pairwise([0, *sizes])) if self.is_adaptive else 0


OPTIMIZERS = {
    each.name: each
    for each in (
        Optimizer("sgd", 0, 1),
        Optimizer("momentum", 1, 3),
        Optimizer("adam", 2, 11, is_adaptive=True),
        Optimizer("adamw", 2, 12, is_adaptive=True),
    )
}


def find_optimizer(name: object) -> Optimizer:
    """None stands for AdamW."""
    if name is None:
        return OPTIMIZERS["adamw"]
    if not isinstance(name, str) or name.lower() not in OPTIMIZERS:
        raise no_such("optimizer", name if isinstance(name, str) else type(name).__name__, OPTIMIZERS)
    return OPTIMIZERS[name.lower()]
