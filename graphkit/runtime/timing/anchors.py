"""Finds the source nodes whose work each kernel of an optimized graph does.

The runtime renames nodes as it fuses them, but it builds the new names from the old ones, and keeps the tensors at the
edges of a fusion. So every node and tensor first gets a name that can be found again within any other. A kernel then
owns the nodes that it is named after or whose results it writes, and those between them and the anchors before.
"""

import re
from collections.abc import Iterable, Iterator

from graphkit.ir import Graph, Node, Value
from graphkit.ops import traits

_MARK = re.compile(r"gk(\d+)([nt])x")
_LAYOUT = frozenset(("ReorderInput", "ReorderOutput", "Transpose", "MemcpyFromHost", "MemcpyToHost"))


class Anchors:
    """It renames the nodes and inner tensors of `graph`, which must have been inferred and is then to be optimized."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = list(graph.walk())
        self._values = [value for node in self._nodes for value in node.outputs if value]
        self._idle = {node for node in self._nodes if all(value.is_fixed for value in node.outputs if value)}
        self._twins = _twins(self._nodes)
        self._owners: dict[Node, str] = {}
        self._found: dict[str, list[Node]] = {}
        self._names = {"n": [node.label for node in self._nodes], "t": [value.name for value in self._values]}
        for number, node in enumerate(self._nodes):
            node.name = f"gk{number}nx"
        for number, value in enumerate(self._values):
            graph.rename(value, f"gk{number}tx")
        self._by_name = {value.name: value for value in self._values}

    def restored(self, message: str) -> str:
        """A message of the runtime's, with the model's own names in it."""
        return _MARK.sub(lambda mark: self._names[mark[2]][int(mark[1])], message)

    def nodes_by_kernel(self, optimized: Graph | None, ops: dict[str, str]) -> dict[str, list[Node]]:
        """`ops` has the operator of each kernel that ran. Kernels that do one fused node's work share one list."""
        kernels = [] if optimized is None else _kernels_that_ran(optimized, ops)
        for name, op in ops.items():
            self._claim(name, (node for node in self._named_in(name) if op not in _LAYOUT or node.op == op))
        for kernel in kernels:
            written = (self._by_name[value.name] for value in kernel.outputs if value.name in self._by_name)
            producers = [value.producer for value in written if value.producer and value.producer not in self._owners]
            if kernel.op not in _LAYOUT:
                self._claim(kernel.name, producers)
            elif kernel.op == "Transpose":
                self._claim(kernel.name, (node for node in producers if node.op == kernel.op))
        kept = {
            self._by_name.get(value.name) for kernel in kernels for value in kernel.outputs if kernel.op not in _LAYOUT
        }
        for kernel in kernels:
            if kernel.op not in _LAYOUT and kernel.output.name not in self._by_name:
                self._extend_forward(kernel, kept)
        for kernel in kernels:
            self._extend_backward(kernel.name, kept)
        for kernel in reversed(kernels):  # A helper that a fusion has added belongs to the kernel that it feeds.
            if not self._found[kernel.name] and kernel.op not in _LAYOUT:
                around = (*_users(kernel), *_sources(kernel))
                self._found[kernel.name] = next((nodes for each in around if (nodes := self._found.get(each.name))), [])
        return self._found

    def _named_in(self, name: str) -> Iterator[Node]:
        for number, kind in _MARK.findall(name):
            node = self._nodes[int(number)] if kind == "n" else self._values[int(number)].producer
            if node is not None:
                yield node

    def _claim(self, kernel: str, nodes: Iterable[Node]) -> None:
        found = self._found.setdefault(kernel, [])
        for node in nodes:
            self._owners.setdefault(node, kernel)
            if node not in found:
                found.append(node)

    def _extend_forward(self, kernel: Node, kept: set[Value | None]) -> None:
        """A kernel whose result was renamed may have taken in the activation or the residual Add after it."""
        found, reach = self._found[kernel.name], {kernel.name, *(each.name for each in _sources(kernel))}
        while found and found[-1].output not in kept and len(found[-1].output.users) == 1:
            (user,) = found[-1].output.users
            operands = (value.producer for value in user.inputs if value and not value.is_fixed)
            is_in_reach = all(each is None or self._owners.get(each) in reach for each in operands)
            if user in self._owners or not is_in_reach or not traits(user).may_overwrite_input:
                return
            self._claim(kernel.name, [user])

    def _extend_backward(self, kernel: str, kept: set[Value | None]) -> None:
        found = self._found[kernel]
        for node in found:  # The list grows meanwhile.
            for value in node.inputs:
                source = value.producer
                if source and value not in kept and source not in self._idle and not self._is_placed(source):
                    self._claim(kernel, [source])

    def _is_placed(self, node: Node) -> bool:
        """The runtime merges equal nodes into one, but gives each integer kernel its own DequantizeLinear."""
        return any(each in self._owners for each in ([node] if traits(node).dequantizes else self._twins[node]))


def is_layout_change(op: str) -> bool:
    return op in _LAYOUT


def _twins(nodes: list[Node]) -> dict[Node, list[Node]]:
    """For each node, those that compute the same from the same inputs, with itself among them."""
    alike: dict[object, list[Node]] = {}
    first: dict[Value, Value] = {}
    twins = {}
    for node in nodes:
        inputs = tuple(first.get(value, value) if value else None for value in node.inputs)
        twins[node] = alike.setdefault((node.graph, node.domain, node.op, node.attribute_key, inputs), [])
        twins[node].append(node)
        first.update(zip(node.outputs, twins[node][0].outputs, strict=False))
    return twins


def _kernels_that_ran(optimized: Graph, ops: dict[str, str]) -> list[Node]:
    """The profiler numbers the nodes that have no name. They are saved in running order, which gives each its own."""
    named = {kernel.name for kernel in optimized.walk()}
    unmatched: dict[str, list[str]] = {}
    for name in reversed(ops):
        if name not in named:
            unmatched.setdefault(ops[name], []).append(name)
    for kernel in optimized.walk():
        if not kernel.name and unmatched.get(kernel.op):
            kernel.name = unmatched[kernel.op].pop()
    return [kernel for kernel in optimized.walk() if kernel.name in ops]


def _sources(kernel: Node) -> Iterator[Node]:
    """The kernels whose results it reads, past any change of layout."""
    for value in kernel.inputs:
        source = value.producer
        while source is not None and source.op in _LAYOUT and source.input(0).producer is not None:
            yield source
            source = source.inputs[0].producer
        if source is not None:
            yield source


def _users(kernel: Node) -> Iterator[Node]:
    return (user for value in kernel.outputs for user in value.users)
