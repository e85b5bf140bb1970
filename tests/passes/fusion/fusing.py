"""Builds small graphs from nested calls, fuses them, and checks the result in ONNX Runtime."""

import re
from collections import Counter
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx

import graphkit
from graphkit.passes.fuse import Fuse
from tests.helpers import parsed, rewritten, run_onnx

SIZES = {"B": 2, "L": 3, "S": 5, "P": 2, "C": 2}
NUMBERS = {"inf": np.inf, "lowest": np.finfo(np.float32).min}


def model_of(inputs, body, outputs="y", opset=18, dtype=np.float32, **weights):
    """`body` is ONNX text in which calls may nest, and in which `#0.5` and `#[1,2]` are constants."""
    names = count()

    def literal(match):
        name, text = f"c{next(names)}", match[1]
        weights[name] = np.array(eval(text, NUMBERS), np.int64 if text.startswith("[") else dtype)
        return name

    def lifted(match):
        name = f"t{next(names)}"
        lines.append(f"{name} = {match[0]}")
        return name

    lines = []
    for statement in re.sub(r"#(\[[^]]*\]|-?[\w.]+(?:-\d+)?)", literal, body).split(";"):
        target, _, call = statement.partition("=")
        while call.count("(") > 1:
            call = re.sub(r"\w+(<[^()]*?>)?\([^()]*\)", lifted, call, count=1)
        lines.append(f"{target} = {call}")
    model = parsed(f"g ({inputs}) => ({outputs}) {{ {' '.join(lines)} }}", opset=opset, **weights)
    return declared(model)


def declared(model):
    """The checker wants a type and a rank on every output."""
    results = run_onnx(model, feeds_for(model))
    for output, result in zip(model.graph.output, results, strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, dtype, [None] * result.ndim))
    return model


def feeds_for(model, **sizes):
    """A boolean input has one row that is all False, and one that is all True."""
    rng, feeds = np.random.default_rng(0), {}
    for info in model.graph.input:
        tensor = info.type.tensor_type
        shape = [(SIZES | sizes)[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        data = rng.normal(size=shape)
        if tensor.elem_type == onnx.TensorProto.BOOL:
            data = np.asarray(data > 0)
            if data.ndim > 1:
                rows = data.reshape(-1, shape[-1])
                rows[0], rows[-1] = False, True
        feeds[info.name] = np.asarray(data, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


class Fused(NamedTuple):
    model: onnx.ModelProto
    ops: Counter
    log: str

    def node(self, op):
        (node,) = (node for node in self.model.graph.node if node.op_type == op)
        return node

    def attrs(self, op):
        return {each.name: onnx.helper.get_attribute_value(each) for each in self.node(op).attribute}


def fused(model, *, tolerance=1e-5, sizes=({}, {"B": 1, "L": 1, "S": 2, "P": 0, "C": 1}), feeds=None, **options):
    """Fuse, and assert that the model is valid, and has the same MACs and, at each set of sizes, results."""
    result, run = rewritten(model, Fuse(**{"opset": 23} | options))
    onnx.checker.check_model(result, full_check=True)
    for each in sizes:
        given = feeds_for(model, **each) | (feeds or {})
        for old, new in zip(run_onnx(model, given), run_onnx(result, given), strict=True):
            assert (old.shape, old.dtype) == (new.shape, new.dtype)
            np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance)
    shapes = {name: data.shape for name, data in feeds_for(model).items()}
    assert graphkit.analyze(result, shapes=shapes).total() == graphkit.analyze(model, shapes=shapes).total()
    (step,) = run.steps
    return Fused(
        result, Counter(node.op for node in graphkit.load(result).walk()), "\n".join([step.summary, *step.notes])
    )
