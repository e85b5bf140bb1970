"""If: a known condition counts one branch, and an unknown one `t` counts `t*then + (1-t)*else`."""

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Items, Node, Shape, Value, dtypes
from graphkit.ops import Context, Free, op, scalar
from graphkit.symbolic import Dim


@op("If")
class If(Free):
    def infer(self, node: Node, context: Context) -> None:
        then, otherwise = node.bodies["then_branch"], node.bodies["else_branch"]
        if not len(then.outputs) == len(otherwise.outputs) == len(node.outputs):
            raise ShapeError("it and its branches differ in their numbers of outputs")
        taken = condition(node.inputs[0])
        for body, runs in ((then, taken), (otherwise, 1 - taken)):
            context.set_runs(body, runs)
            context.infer_body(body, is_certain=runs == 1)
        for output, a, b in zip(node.outputs, then.outputs, otherwise.outputs, strict=True):
            if isinstance(taken, int):
                output.take_facts(a if taken else b)
            else:
                _merge(node, output, taken, a, b)

    def traffic(self, node: Node) -> Dim:
        return 0


def condition(value: Value) -> Dim:
    """1, 0 or a formula that is one of them."""
    if not value.is_static:  # a condition has one element, whatever is known of its shape
        value.dtype, value.dims = dtypes.BOOL, (1,) * len(value.dims or ())
    if value.size != 1:
        raise ShapeError("a condition must have one element")
    try:
        return scalar(value)
    except Unknown:
        value.is_fixed = False
        return scalar(value)


def _merge(node: Node, output: Value, taken: Dim, a: Value, b: Value) -> None:
    def either(x: Shape | None, y: Shape | None) -> Shape | None:
        if x is None or y is None or len(x) != len(y):
            return None
        return tuple(j + taken * (i - j) for i, j in zip(x, y, strict=True))

    output.dtype, output.is_optional = a.dtype or b.dtype, a.is_optional or b.is_optional
    output.dims = either(a.dims, b.dims)
    if a.items is not None and b.items is not None:
        length = b.items.length + taken * (a.items.length - b.items.length)
        output.items = Items(length, either(a.items.common, b.items.common))
    if output.dims is None:
        ranks = f"the rank of {output.name!r} depends on which branch {node} takes; give --value or --inputs"
        output.why_unknown = a.why_unknown or b.why_unknown or ranks
