"""An If whose condition is known, or some of whose outputs nothing reads.

before: If(true, then: Relu(x), else: Neg(x))
after:  Relu(x)
"""

from graphkit.ir import Node
from graphkit.ops import integers
from graphkit.passes.rules.editor import Editor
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
    kept = [index for index, value in enumerate(node.outputs) if value.is_used]
    if 0 < len(kept) < len(node.outputs) and all(len(b.outputs) == len(node.outputs) for b in node.bodies.values()):
        node.outputs = [node.outputs[index] for index in kept]
        for branch in node.bodies.values():
            branch.set_outputs([branch.outputs[index] for index in kept])
