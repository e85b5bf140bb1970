"""One pass of a decoder as a list of calls on buffers, whether it comes from PyTorch or from ONNX.

A buffer is a block of memory, which a tensor shares with its views. Buffers are numbered from 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Protocol

from graphkit.analysis.cost.device import compute_type
from graphkit.analysis.cost.memory import known_bytes
from graphkit.analysis.cost.result import Costs, NodeCost, Quantity
from graphkit.errors import GraphkitError
from graphkit.ir import Node
from graphkit.ops.operator import amount
from graphkit.serving.windows import Window
from graphkit.symbolic import Expr, bounds


class Stored(NamedTuple):
    """A weight or a tensor of the cache."""

    nbytes: int
    elements: int  # that a what-if stores in another type; 0 for tables, scales and indices, which keep theirs

    def size(self, bits: int | None) -> int | Fraction:
        return Fraction(self.elements * bits, 8) if bits and self.elements else self.nbytes


class Weights(NamedTuple):
    params: int
    inactive_params: int  # of the experts that one token does not use
    tensors: Sequence[Stored]


class Work(NamedTuple):
    """The cost of a call. The same call in each layer shares one."""

    macs: int
    flops: int
    traffic: int
    compute_type: str
    moved: tuple[int, ...]  # the bytes of traffic of each input, and then of each output
    shape: tuple[int, ...]  # of its first output
    is_softmax: bool
    attention: tuple[int, int] | None  # for a fused attention, the MACs of its two products and its number of keys
    uncounted: str


class Call(NamedTuple):
    work: int  # a key of Trace.works()
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass
class Trace:
    works: Callable[[], Mapping[int, Work]]  # a function, since a question about memory alone needs no costs
    calls: list[Call] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # in bytes, by buffer
    weights: dict[int, Stored] = field(default_factory=dict)
    past: dict[int, Stored] = field(default_factory=dict)  # the cache before the pass
    present: dict[int, Stored] = field(default_factory=dict)  # and after it
    results: set[int] = field(default_factory=set)  # other buffers that outlive the pass, such as the logits
    tokens: range = range(0)  # the positions that the decoder computes
    encoder_calls: int = 0  # how many of the first calls are an encoder's
    masks: dict[int, tuple[Window, int]] = field(default_factory=dict)  # by buffer, with the number of keys
    windows: dict[int, Window] = field(default_factory=dict)  # by work, for an operator that has a window built in


class TooLong(GraphkitError):
    """The model loops over its tokens in Python, and a pass of this length would take minutes to record."""


class Decoder(Protocol):
    """A language model, as serving sees it."""

    name: str
    position_limit: int | None
    has_source: bool  # The prompt goes to an encoder, and the decoder begins with one token of its own.
    fixed_batch: int | None
    takes_one_token: bool  # The prompt goes through it token by token.
    restart: int | None  # The length of context after which the model may drop its cache and compute it again.
    assumptions: list[str]

    def weights(self) -> Weights:
        """It may be asked only after a first pass."""

    def passes(self, prompt: int, generated: int, batch: int) -> Iterator[Trace]:
        """A first pass over the prompt and `generated` more tokens, and then one step after another."""

    def short_lengths(self) -> range:
        """Three lengths to extrapolate from and one to check at, after `passes` has raised TooLong."""


def work_of(node: Node, cost: NodeCost, costs: Costs) -> Work:
    """The node must still hold the shapes that it was costed at."""
    traffic = least(cost.traffic_bytes)
    moved = [least(known_bytes(value)) for value in (*node.inputs, *node.outputs) if value]
    untouched = max(sum(moved) - traffic, 0)  # A lookup or a mixture of experts reads only a part of its table.
    for index in sorted(range(len(moved)), key=lambda each: -moved[each]) if untouched else ():
        part = min(untouched, moved[index])
        moved[index], untouched = moved[index] - part, untouched - part
    products = cost.cost.macs if cost.cost else ()
    listed = products if isinstance(products, Sequence) else [products]
    fused = next((each for each in listed if isinstance(each, Mapping) and "kv_len" in each), None)
    is_open = isinstance(cost.flops, Expr) or isinstance(cost.traffic_bytes, Expr)
    return Work(
        least(cost.macs),
        least(cost.flops),
        traffic,
        compute_type(costs, cost),
        tuple(moved),
        tuple(map(least, node.outputs[0].dims or ())) if node.outputs else (),
        "softmax" in node.op.lower(),
        None if fused is None else (least(amount(fused)) * least(cost.runs), least(fused["kv_len"])),
        cost.uncounted or (f"the cost of {node} depends on the data" if is_open else ""),
    )


def least(quantity: Quantity) -> int:
    """The number, or the least value that a formula can have."""
    return int(max(bounds(quantity)[0], 0)) if isinstance(quantity, Expr) else quantity or 0
