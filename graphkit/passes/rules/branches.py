"""An If whose condition is known, or some of whose outputs nothing reads.

before: If(true, then: Relu(x), else: Neg(x))
after:  Relu(x)
"""

from graphkit.ir import Node, Value
from graphkit.ops import integers
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_plain
from graphkit.passes.rules.rule import rule


@rule("If")
def inline_if(node: Node, edit: Editor) -> None:
    taken = "then_branch" if integers(node.inputs[0]) != [0] else "else_branch"
    graph, branch = node.graph, node.bodies[taken]
    results = branch.outputs
    if node.inputs[0].size != 1 or len(results) != len(node.outputs):
        return
    branch.set_outputs(())
    node.bodies = {name: body for name, body in node.bodies.items() if name != taken}
    edit.moved.update(branch.values(), branch.nodes)
    for value in branch.initializers:
        assert value.tensor is not None
        graph.store(value, value.tensor)
    for inner in branch.nodes:
        branch.detach(inner)
        graph.insert(inner, before=node)
        edit.added.append(inner)
    for value in results:  # a branch need not declare its outputs' types, but `value_info` must
        if value.proto is not None and not value.proto.type.WhichOneof("value"):
            value.proto = None
    edit.bypass(node, *results)


@rule("If")
def unused_branch_outputs(node: Node, edit: Editor) -> None:
    pending = [node]  # each If may free outputs of the one before it
    while pending:
        choice = pending.pop()
        if choice in choice.graph and choice.op == "If" and is_plain(choice) and edit.may_change(choice):
            pending += edit.release(_drop_unused_outputs(choice))


def _drop_unused_outputs(node: Node) -> list[Value]:
    """Drop the outputs that nothing reads. Returns the branches' former outputs, or nothing if all are read."""
    kept, branches = [index for index, value in enumerate(node.outputs) if value.is_used], node.bodies.values()
    if len(kept) in (0, len(node.outputs)) or any(len(branch.outputs) != len(node.outputs) for branch in branches):
        return []
    given = [value for branch in branches for value in branch.outputs]
    node.graph.set_node_outputs(node, [node.outputs[index] for index in kept])
    for branch in branches:
        branch.set_outputs([branch.outputs[index] for index in kept])
    return given
