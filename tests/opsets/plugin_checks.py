"""Sets a plugin node, and what it decomposes to, against an oracle."""

import numpy as np
import onnx
import pytest
from onnx import helper

import graphkit
from graphkit.passes.decompose import Decompose
from tests.helpers import at, rewritten, run_onnx, single_node

# Opsets below, at and above the bodies' own; then every size as a symbol; then float16.
FORMS = pytest.mark.parametrize("form", [11, 13, 16, 17, 20, 23, "dynamic", "float16"])


def in_form(inputs, form):
    """With float16, the oracle gets the rounded inputs too."""
    kind = np.float16 if form == "float16" else np.float32
    return {name: data.astype(kind) if data.dtype.kind == "f" else data for name, data in inputs.items()}


def plugin_model(op, inputs, form=13, stored=(), static=(), **attrs):
    """The model, and the value of each symbol. In the dynamic form, equal sizes share a symbol."""
    model = single_node(op, inputs, stored, opset=form if isinstance(form, int) else 13, **attrs)
    sizes = {}
    for info in model.graph.input if form == "dynamic" else ():
        for dim in info.type.tensor_type.shape.dim if info.name not in static else ():
            sizes[f"n{dim.dim_value}"] = dim.dim_value
            dim.dim_param = f"n{dim.dim_value}"
    return model, sizes


def check_plugin(op, inputs, expected, macs, form=13, flops=None, **options):
    model, sizes = plugin_model(op, inputs, form, **options)
    feeds = {info.name: inputs[info.name] for info in model.graph.input}
    return check_model(model, feeds, expected, macs, sizes, flops, is_half=form == "float16")


def check_model(model, feeds, expected, macs, sizes=None, flops=None, is_half=False):
    """Returns the decomposed model."""
    sizes, dtype = sizes or {}, np.dtype(np.float16 if is_half else np.float32)
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(dtype), [None] * expected.ndim)
    )
    before = graphkit.analyze(model).to_dict()
    assert before["uncounted"] == []
    assert [at(size, **sizes) for size in before["tensors"]["y"]["shape"]] == list(expected.shape)
    assert before["tensors"]["y"]["dtype"] == dtype.name
    assert at(before["totals"]["macs"], **sizes) == macs
    assert flops is None or at(before["totals"]["flops"], **sizes) == flops

    written, _ = rewritten(model, Decompose())
    onnx.checker.check_model(written, full_check=True)
    assert sizes or "Shape" not in {node.op_type for node in written.graph.node}
    (found,) = run_onnx(written, feeds)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, atol=(2e-2 if is_half else 1e-5) * max(1, np.abs(expected).max()))
    after = graphkit.analyze(written).to_dict()
    assert after["uncounted"] == []
    assert at(after["totals"]["macs"], **sizes) == macs
    assert after["totals"]["params"] == before["totals"]["params"]
    return written


def why_kept(model):
    written, result = rewritten(model, Decompose())
    assert [node.op_type for node in written.graph.node] == [node.op_type for node in model.graph.node]
    return " ".join(result.steps[0].notes)
