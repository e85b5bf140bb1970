"""If: a known condition counts one branch, and an unknown one `t` counts `t*then + (1-t)*else`."""

from contextlib import suppress

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Items, Node, Shape, Value
from graphkit.ops import Context, Free, data_size, op, scalar
from graphkit.ops.standard.control.states import as_elements, facts_of, integers_in
from graphkit.ops.standard.sequences import each_of, is_known
from graphkit.symbolic import Dim, Expr, symbols_of


@op("If")
class If(Free):
    is_control_flow = True
    observes = (0,)

    def infer(self, node: Node, context: Context) -> None:
        then, otherwise = node.bodies["then_branch"], node.bodies["else_branch"]
        if not len(then.outputs) == len(otherwise.outputs) == len(node.outputs):
            raise ShapeError("it and its branches differ in their numbers of outputs")
        taken = condition(node.inputs[0])
        for symbol in symbols_of([taken]):
            if (symbol.low, symbol.high) == (0, 1) and symbol.node is not None:
                symbol.is_size = True  # so that sizes after the If stay formulas in it
        for body, runs in ((then, taken), (otherwise, 1 - taken)):
            context.set_runs(body, runs)
            context.infer_body(body, is_certain=runs == 1)
        for output, a, b in zip(node.outputs, then.outputs, otherwise.outputs, strict=True):
            if isinstance(taken, int):
                output.take_facts(facts_of(a if taken else b))
            else:
                _merge(node, output, taken, facts_of(a), facts_of(b))

    def traffic(self, node: Node) -> Dim:
        return 0


def condition(value: Value) -> Dim:
    """A condition's truth value: 1, 0, or a formula that evaluates to one of them."""
    if value.is_static:
        if value.size != 1:
            raise ShapeError("a condition must have one element")
        with suppress(Unknown):
            truth = scalar(value)
            return truth if isinstance(truth, Expr) else int(bool(truth))
    return data_size("taken", 1)


def _merge(node: Node, output: Value, taken: Dim, a: Value, b: Value) -> None:
    def either(x: Dim, y: Dim) -> Dim:
        return y + taken * (x - y)

    def either_shape(x: Shape | None, y: Shape | None) -> Shape | None:
        return None if x is None or y is None or len(x) != len(y) else tuple(map(either, x, y))

    output.dtype, output.is_optional = a.dtype or b.dtype, a.is_optional or b.is_optional
    output.dims = either_shape(a.dims, b.dims)
    if a.items is not None and b.items is not None:
        first, second = (
            one.common if one.length != 0 else other.common for one, other in ((a.items, b.items), (b.items, a.items))
        )
        output.items = Items(either(a.items.length, b.items.length), either_shape(first, second))
        each, other_each = each_of(a.items), each_of(b.items)
        if each is not None and other_each is not None and len(each) == len(other_each):
            output.items = output.items._replace(each=tuple(map(either_shape, each, other_each)))
        elif not is_known(output.items.common) and not (a.why_unknown or b.why_unknown):
            output.items = output.items._replace(elements=either(a.size, b.size))
    elif a.dims == b.dims and (x := integers_in(a)) is not None and (y := integers_in(b)) is not None:
        output.data = as_elements(list(map(either, x, y)), output)
    output.why_unknown = a.why_unknown or b.why_unknown
    if output.dims is None and output.items is None and not output.why_unknown:
        output.why_unknown = (
            f"the rank of {output.name!r} depends on which branch {node} takes; give --value, --shape or --inputs"
        )
