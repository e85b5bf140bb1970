"""Gathers a graph's tensors into buffers, each with a size and a lifetime."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkit.analysis.planning.quantized import IntegerGroup, unneeded_dequantizers
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import Operator


@dataclass(slots=True, eq=False)
class Buffer:
    """A stretch of memory that is alive from the node with index `first` to that with index `last`."""

    bytes: int
    first: int
    last: int
    tensors: list[str] = field(default_factory=list)  # empty for the scratch space of a node's bodies
    offset: int = 0


class _Kernel(NamedTuple):
    """What a runtime executes in one go."""

    position: int
    node: Node
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    may_alias: bool


def find_buffers(
    graph: Graph,
    groups: dict[Node, IntegerGroup],
    operator_of: Callable[[Node], Operator],
    size_of: Callable[[Value], int],
    scratch_of: Callable[[Node], int],
    borrowed: Container[Value] = (),
) -> list[Buffer]:
    """The buffers in the order of their first use. Tensors share one where it is a view, or is overwritten.

    `borrowed` tensors, such as the inputs and outputs of a function, have their buffers in the calling graph.
    """
    kernels, end = list(_kernels(graph, groups)), max(len(graph.nodes) - 1, 0)
    # A float tensor that exists for another reader's sake stays valid for the groups that name it, too.
    last_use = {value: kernel.position for kernel in kernels for value in (*kernel.inputs, *kernel.node.inputs)}
    # A body's inputs outlive it, so that a loop can copy each trip's results over them in any order.
    kept = {*graph.outputs, *(graph.inputs if graph.parent else ())}
    last_use.update(dict.fromkeys(kept, end))
    buffers: list[Buffer] = []
    homes: dict[Value, Buffer] = {}
    pinned: set[Buffer] = set()

    def settle(value: Value, home: Buffer | None, position: int) -> None:
        if home is None:
            buffers.append(home := Buffer(size_of(value), position, position))
        home.tensors.append(value.name)
        home.last, homes[value] = max(home.last, last_use.get(value, position)), home
        if value in kept:
            pinned.add(home)

    def overwritten_by(kernel: _Kernel, operator: Operator) -> Buffer | None:
        result, sources = kernel.outputs[0], [homes.get(value) for value in kernel.inputs]
        for value, home in zip(kernel.inputs if operator.is_elementwise else kernel.inputs[:1], sources, strict=False):
            is_free = home is not None and home.last == kernel.position and home not in pinned
            is_read_once = operator.is_elementwise or sources.count(home) == 1
            if is_free and is_read_once and _is_laid_out_alike(value, result) and home.bytes == size_of(result):  # type: ignore[union-attr]
                return home
        return None

    for value in graph.inputs:
        if not value.from_weights and value not in borrowed:
            settle(value, None, 0)
    for kernel in kernels:
        operator = operator_of(kernel.node)
        base = homes.get(kernel.inputs[0]) if operator.is_view and kernel.may_alias and kernel.inputs else None
        target = overwritten_by(kernel, operator) if operator.may_overwrite_input and kernel.inputs else None
        for value in kernel.outputs:
            if value.name and not value.from_weights and value not in borrowed:
                settle(value, base or target, kernel.position)
            target = None
        if scratch := scratch_of(kernel.node):
            buffers.append(Buffer(scratch, kernel.position, kernel.position))
    return buffers


def _kernels(graph: Graph, groups: dict[Node, IntegerGroup]) -> Iterator[_Kernel]:
    skipped = unneeded_dequantizers(groups).union(*(group.absorbed for group in groups.values()))
    for position, node in enumerate(graph.nodes):
        if node in groups:
            group = groups[node]
            yield _Kernel(position, node, group.inputs, group.outputs, group.keeps_scale)
        elif node not in skipped:
            yield _Kernel(position, node, node.reads() if node.bodies else node.inputs, node.outputs, True)


def _is_laid_out_alike(a: Value, b: Value) -> bool:
    is_same_width = dtypes.BITS.get(a.dtype) == dtypes.BITS.get(b.dtype)
    return is_same_width and a.dims is not None and b.dims is not None and a.size == b.size
