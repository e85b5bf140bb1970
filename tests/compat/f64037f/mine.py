"""A user's passes, one of each kind."""

from onnxscript.rewriter import pattern

rules = [pattern.RewriteRule(lambda op, x: op.Neg(op.Neg(x)), lambda op, x: op.Identity(x))]


def dropout_to_identity(graph):
    for node in graph.nodes:
        if node.op == "Dropout":
            node.op = "Identity"


def drop_identities(graph):
    dropped = 0
    for node in list(graph.walk()):
        if node.op == "Identity" and not node.output.exports:
            graph.replace_uses(node.output, node.inputs[0])
            node.graph.remove(node)
            dropped += 1
    return f"{dropped} dropped"
