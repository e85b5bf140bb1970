"""The passes that the options of `convert` stand for."""

from collections.abc import Sequence
from importlib.util import find_spec
from warnings import warn

from graphkit.errors import GraphkitWarning, UsageError
from graphkit.passes import options
from graphkit.passes.base import Pass
from graphkit.passes.convert_opset import ConvertOpset
from graphkit.passes.convert_precision import ConvertPrecision
from graphkit.passes.dynamic_batch import DynamicBatch
from graphkit.passes.fuse import Fuse
from graphkit.passes.verify import Verify
from graphkit.runtime.session import HOW_TO_INSTALL


def conversion_passes(
    *,
    dynamic_batch: bool = False,
    fuse: bool = False,
    opset: int | None = None,
    ir_version: int | str | None = None,
    precision: str | None = None,
    tolerance: float | None = None,
    keep: str | Sequence[str] = (),
    min_share: float | None = None,
) -> list[Pass]:
    """Any options may be combined. They run in the order: batch, fusion, opset, precision, and then `verify`.

    The batch axis is traced through the exporter's own nodes, fusion may raise the opset, and precision is chosen
    last, for the nodes that will be written.
    """
    passes: list[Pass] = []
    if dynamic_batch:
        passes.append(DynamicBatch())
    if fuse:
        passes.append(Fuse(opset))
    if precision is not None:
        if opset is not None:
            passes.append(ConvertOpset(opset, decompose=True, ir_version=ir_version))
        limit = ConvertPrecision.tolerance if tolerance is None else tolerance
        share = ConvertPrecision.min_share if min_share is None else min_share
        passes.append(ConvertPrecision(precision, limit, keep=options.names(keep), min_share=share, opset=opset))
        opset = None  # The IR version is set once more, as bfloat16 may have raised it.
    elif tolerance is not None or min_share is not None or keep:
        raise UsageError("a tolerance, a share and nodes to keep are for a change of precision", hint="Add --precision")
    if opset is not None or ir_version is not None:
        passes.append(ConvertOpset(opset, decompose=True, ir_version=ir_version))
    return verified(passes) if passes else []


def verified(passes: list[Pass]) -> list[Pass]:
    """These passes and then `verify`, if ONNX Runtime is installed."""
    if find_spec("onnxruntime") is not None:
        return [*passes, Verify()]
    warn(f"results were not compared, which needs ONNX Runtime. {HOW_TO_INSTALL}", GraphkitWarning, stacklevel=2)
    return passes
