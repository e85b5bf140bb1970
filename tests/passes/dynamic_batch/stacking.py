"""The oracle for dynamic_batch: ONNX Runtime's runs of the original, one after another."""

import numpy as np
import onnx
from onnx import helper

from graphkit.passes.dynamic_batch import DynamicBatch
from tests.helpers import rewritten, run_onnx


def feeds_for(model, axes, batch, **sizes):
    """Seeded inputs. Integers lie from 0 to 2, so that they can serve as indices."""
    rng, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        kind = info.type.tensor_type
        shape = [sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim]
        if axes[info.name] is not None:
            shape[axes[info.name]] = batch
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        data = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2 if dtype.kind == "b" else 3, shape)
        feeds[info.name] = np.asarray(data).astype(dtype)
    return feeds


def samples(feeds, axes, chosen):
    return {name: data if axes[name] is None else data.take(chosen, axes[name]) for name, data in feeds.items()}


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def opened(model, axes=None, given=None, baked=None, **sizes):
    """The converted model, once three batches at a time have been found to equal three runs of the original."""
    new, _ = rewritten(model, DynamicBatch(axes=axes or {}))
    onnx.checker.check_model(new, full_check=True)
    axes = {info.name: 0 if declared(info) else None for info in model.graph.input} | (axes or {})
    first = next(info for info in model.graph.input if axes[info.name] is not None)
    baked = baked or declared(first)[axes[first.name]]
    feeds = feeds_for(model, axes, 3 * baked, **sizes) | (given or {})
    runs = [run_onnx(model, samples(feeds, axes, range(start, start + baked))) for start in range(0, 3 * baked, baked)]
    for info, result, *parts in zip(new.graph.output, run_onnx(new, feeds), *runs, strict=True):
        axis = next(axis for axis, size in enumerate(declared(info)) if "batch" in str(size))
        expected = np.concatenate([np.atleast_1d(part) for part in parts], axis)
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, strict=True)
    return new
