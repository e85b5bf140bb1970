"""PyTorch's operators, at the costs of their ONNX counterparts. Nothing here imports torch."""

from collections.abc import Callable

from graphkit.ir import Node
from graphkit.ops import op
from graphkit.ops.aten import DOMAIN, plain_name
from graphkit.ops.registry import OperatorClass


def aten(*names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Register an operator under these names, each of which may be several with spaces between."""
    return op(*" ".join(names).split(), domain=DOMAIN)


def family(node: Node) -> str:
    """Return the operator's plain name: `relu` for `relu_` and for `quantized::relu`."""
    return plain_name(node.op.removeprefix("quantized::"))
