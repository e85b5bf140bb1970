"""Whether ONNX Runtime loads a converted model at its default settings, and what helps if not."""

import warnings

from graphkit.errors import GraphkitWarning, Unverified
from graphkit.ir import Graph, dtypes
from graphkit.passes.convert_precision.formats import Format
from graphkit.passes.convert_precision.measuring import PURPOSE
from graphkit.passes.convert_precision.sites import Site, Sites, is_op
from graphkit.runtime.session import CannotRun, Session, load_apart

RISKY = "a Transpose on which ONNX Runtime's optimizer crashes in float16"


def problem_with_defaults(graph: Graph) -> str:
    try:
        load_apart(graph)
    except CannotRun as error:
        return str(error)
    return ""


def risky_transposes(sites: Sites) -> list[Site]:
    """Those that move the first axis among the last two, for a MatMul whose other operand has another rank."""

    def is_risky(site: Site) -> bool:
        order = list(site.node.attrs.get("perm", ()))
        rank = len(order)
        is_rotation = rank > 2 and order[:-2] == list(range(1, rank - 1)) and 0 in order[-2:]
        operands = (value for user in site.node.output.users if is_op(user, "MatMul") for value in user.inputs)
        return is_rotation and any(len(value.dims or ()) != rank for value in operands)

    return [site for site in sites.all if is_op(site.node, "Transpose") and is_risky(site)]


def excuse(graph: Graph, half: Format, problem: str) -> str:
    """A note on a problem that is the runtime's own. Raises Unverified for any other."""
    try:
        Session(graph, PURPOSE).close()
    except CannotRun as error:
        if half.dtype == dtypes.FLOAT16:
            raise Unverified(
                f"ONNX Runtime does not load the result: {error}", hint="Keep that operator in float32 with --keep"
            ) from None
        return (
            "ONNX Runtime's CPU provider lacks bfloat16 kernels and cannot load the result, which is for an "
            "accelerator. It was measured by rounding to bfloat16 after each node"
        )
    note = f"ONNX Runtime's CPU provider loads the result only with a lower `graph_optimization_level`: {problem}"
    warnings.warn(note, GraphkitWarning, stacklevel=2)
    return note
