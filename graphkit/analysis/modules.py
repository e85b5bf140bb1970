"""Recovers which module each node of an ONNX file came from."""

from graphkit.ir import Graph


def assign_modules(graph: Graph) -> None:
    for node in graph.walk():
        node.module = ".".join(part for part in node.name.split("/")[:-1] if part)
