"""Simplifies a model, and holds the result against the original in ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper

from graphkit.passes.simplify import Simplify
from tests.helpers import parsed, rewritten, run_onnx


def feeds_for(model, size):
    """Seeded inputs, in which every named size is `size`. A boolean is true where `size` is odd."""
    rng, stored, feeds = np.random.default_rng(size), {each.name for each in model.graph.initializer}, {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in kind.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        data = np.full(shape, size % 2) if dtype.kind == "b" else rng.normal(size=shape) * 2
        if info.name not in stored:
            feeds[info.name] = np.asarray(np.abs(data) if dtype.kind == "u" else data).astype(dtype)
    return feeds


def interface(model):
    stored = {each.name for each in model.graph.initializer} if model.ir_version < 4 else ()
    return model.ir_version, [each for each in model.graph.input if each.name not in stored], list(model.graph.output)


def assert_same_results(expected, found, float64=1e-9):
    for wanted, got in zip(expected, found, strict=True):
        tolerance = {"float16": 2e-2, "float32": 1e-4, "float64": float64}.get(wanted.dtype.name, 0)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, strict=True)


def checked(model, sizes=(1, 2, 7), simplify=Simplify, **options):
    """The simplified model, which is valid, has the same interface, and gives the same results at each size."""
    result, _ = rewritten(model, simplify(**options))
    onnx.checker.check_model(result, full_check=True)
    assert interface(result) == interface(model)
    for size in sizes:
        feeds = feeds_for(model, size)
        assert_same_results(run_onnx(model, feeds), run_onnx(result, feeds))
    return result


def ops(model_or_graph):
    return [node.op_type for node in getattr(model_or_graph, "graph", model_or_graph).node]


def left(text, sizes=(1, 2, 7), **how):
    """The operators that are left of a model given as text, separated by spaces."""
    return " ".join(ops(checked(parsed(text, **how), sizes)))


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
