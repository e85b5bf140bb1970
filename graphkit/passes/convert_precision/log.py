"""The nodes that stay in float32, in a line for each reason."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

from graphkit.errors import counted
from graphkit.ir import Node

_SPELLED_OUT = 8  # So few names are listed one by one.


def kept_notes(reasons: Mapping[Node, str]) -> Iterator[str]:
    nodes_by_reason: dict[str, list[Node]] = defaultdict(list)
    for node, reason in reasons.items():
        nodes_by_reason[reason].append(node)
    for reason, nodes in nodes_by_reason.items():
        yield f"float32 for {reason}: {listed(nodes)}"


def listed(nodes: Collection[Node]) -> str:
    """Such as `4 nodes (4 Add): layers.{0-2,5}.add`."""
    ops = Counter(node.op for node in nodes)
    names = [node.label for node in nodes]
    kinds = ", ".join(f"{count:,} {op}" for op, count in ops.most_common())
    shown = names if len(names) <= _SPELLED_OUT else _merged(names)
    return f"{counted(len(names), 'node')} ({kinds}): {', '.join(shown)}"


def _merged(names: list[str]) -> list[str]:
    """Names that differ in one number become one, as in a shell. Then those that differ in the next number do."""
    split = [tuple(re.split(r"(\d+)", name)) for name in dict.fromkeys(names)]
    for position in range(1, max(map(len, split)), 2):
        numbers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for parts in split:
            numbers[*parts[:position], *parts[position + 1 :]] += parts[position : position + 1]
        split = [
            (*rest[:position], _braces(each), *rest[position:]) if each else rest for rest, each in numbers.items()
        ]
    return ["".join(parts) for parts in split]


def _braces(digits: list[str]) -> str:
    if len(digits) == 1:
        return digits[0]
    ordered = enumerate(sorted(digits, key=lambda each: (len(each), each)))
    runs = [[each for _, each in run] for _, run in groupby(ordered, lambda pair: int(pair[1][-18:]) - pair[0])]
    return "{" + ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "}"
