"""Warnings about what one recorded run cannot show."""

import warnings
from collections.abc import Iterable

from graphkit.errors import GraphkitWarning, as_typed
from graphkit.formats.torch.builder import Call
from graphkit.ir import Graph, Node, dtypes
from graphkit.ops.aten import tensor, tensors

_LEAVES_TORCH = "resolve_neg"  # the last operator that Tensor.numpy and Tensor.tolist call
_READ_ELEMENTS = {
    "item", "is_nonzero", "_local_scalar_dense", "equal", "allclose", "nonzero", "nonzero_numpy", "argwhere",
    "masked_select", "nms", "_unique2", "unique_dim", "unique_consecutive", "_pack_padded_sequence", _LEAVES_TORCH,
}  # fmt: skip


def warn_if_data_decides(graph: Graph, made_up: list[str]) -> None:
    arbitrary = {value for value in graph.inputs if value.name.partition(".")[0] in made_up}
    for node in graph.nodes if arbitrary else ():
        if arbitrary.isdisjoint(node.inputs):
            continue
        if node.op in _READ_ELEMENTS or _picks_by_mask(node):
            _warn(f"{node} reads elements that were made up, so the costs may differ on real ones; give --inputs")
            return
        arbitrary.update(node.outputs)


def _picks_by_mask(node: Node) -> bool:
    """Whether a mask decides the size of the result, as in `x[x > 0]` and `torch.where(x > 0)`."""
    if node.op == "where":
        return not tensor(node, "self") and "self" not in node.attrs
    indices = tensors(node, "indices") if node.op == "index" else []
    return any(each.proto and each.proto.type.tensor_type.elem_type == dtypes.BOOL for each in indices)


def warn_of_guesses(guesses: Iterable[str]) -> None:
    for guess in guesses:
        _warn(f"the model reads elements that the meta device lacks, so its costs assume that {guess}")


def warn_if_work_leaves_torch(calls: Iterable[Call]) -> None:
    """Warn if floats go to NumPy or to a list. Integers get no warning, since models read sizes that way."""
    for call in calls:
        if call.op == _LEAVES_TORCH and "float" in dtypes.NAMES.get(call.results[0].dtype, ""):
            where = f"the module {call.stack[-1]!r}" if call.stack and call.stack[-1] else "the model"
            _warn(f"{where} hands a tensor to NumPy or Python, and any work that is done on it there is not counted")
            return


def _warn(problem: str) -> None:
    warnings.warn(as_typed(problem), GraphkitWarning, stacklevel=6)
