"""What to tell a user whose model has an operator that graphkit does not know."""

from functools import lru_cache

from graphkit.errors import nearest
from graphkit.ir import Node
from graphkit.ops.registry import known_operators


def qualified(domain: str | None, name: str) -> str:
    return f"{domain}::{name}" if domain else name


def unknown_operator(node: Node) -> str:
    if node.domain == "aten":
        return f"{node} has no cost rule; give one with analyze(..., rules={{{node.op!r}: ...}})"
    own = tuple(node.graph.model.operators)
    return (
        f"{qualified(node.domain, node.op)} (node {node.label!r}) is not a known operator; the nearest is "
        f"{_nearest(node.op, own)}. Declare it with --ops FILE; `graphkit ops MODEL` prints a declaration to edit"
    )


@lru_cache
def _nearest(name: str, own: tuple[tuple[str | None, str], ...]) -> str:
    built_in = sorted(known_operators(), key=lambda key: not key[0])  # standard operators go last, and so win
    domains = {known: domain for domain, known in (*built_in, *own) if domain != "aten"}
    best = nearest(name, domains)[0]
    return qualified(domains[best], best)
