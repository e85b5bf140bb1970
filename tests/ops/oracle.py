"""Holds graphkit's shapes against those of a run in ONNX Runtime."""

import numpy as np
import onnx

import graphkit
from tests.helpers import at, run_onnx


def report_of(model, **options):
    return graphkit.analyze(model, **options).to_dict()


def zeros_for(model):
    def zeros(kind):
        return np.zeros([dim.dim_value for dim in kind.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))

    return {declared.name: zeros(declared.type.tensor_type) for declared in model.graph.input}


def opened(model):
    """A copy in which every input size above 0 is a name, and the numbers that the names stand for."""
    copy, sizes = onnx.ModelProto(), {}
    copy.CopyFrom(model)
    for declared in copy.graph.input:
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
            if dim.dim_value:
                sizes[f"{declared.name}{axis}"] = dim.dim_value
                dim.dim_param = f"{declared.name}{axis}"
    return copy, sizes


def agrees_with_runtime(model):
    """Checks the outputs' shapes as numbers, and as formulas at the same size. False if the runtime refuses."""
    try:
        results = run_onnx(model, zeros_for(model))
    except Exception:  # its errors share no base class
        return False
    dynamic, sizes = opened(model)
    numbers, formulas = report_of(model), report_of(dynamic)
    text = onnx.printer.to_text(model)
    for declared, result in zip(model.graph.output, results, strict=True):
        assert numbers["tensors"][declared.name]["shape"] == list(result.shape), text
        assert [at(size, **sizes) for size in formulas["tensors"][declared.name]["shape"]] == list(result.shape), text
    assert at(formulas["totals"]["macs"], **sizes) == numbers["totals"]["macs"], text
    return True
