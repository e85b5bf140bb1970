"""Results are judged by ONNX's reference evaluator, whose NumPy arrays really have 16 bits."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from graphkit.passes.convert_precision import ConvertPrecision
from tests.helpers import random, rewritten, run_onnx

FLOAT, FLOAT16, BFLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
W = random(16, 16) / 4


def converted(model, feeds, to="float16", given=None, **options):
    """The checked result and its log. The pass never sees `feeds`."""
    result, run = rewritten(model, ConvertPrecision(to, **options), **({"inputs": given} if given else {}))
    onnx.checker.check_model(result, full_check=True)
    assert_no_needless_cast(result.graph)
    if feeds is not None:
        if options.get("keep_io", True):
            assert error(model, result, feeds) <= options.get("tolerance", 0.01)
        if to == "float16" and options.get("keep_io", True):
            run_onnx(result, feeds)
    return result, "\n".join([run.steps[0].summary, *run.steps[0].notes])


def error(original, result, feeds):
    with np.errstate(all="ignore"):
        pairs = zip(run_onnx(original, feeds), ReferenceEvaluator(result).run(None, feeds), strict=True)
        pairs = [(np.array(a, np.float64), np.array(b, np.float64)) for a, b in pairs]
        return np.max([np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs])


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def casts(model):
    return sum(node.op_type == "Cast" for node in nodes(model.graph))


def assert_no_needless_cast(graph):
    made_by = {name: node.op_type for node in nodes(graph) for name in node.output}
    constants = {each.name for each in graph.initializer} - {each.name for each in graph.input}
    for node in nodes(graph):
        if node.op_type == "Cast" and node.attribute[0].i in (FLOAT, FLOAT16, BFLOAT16):
            assert node.input[0] not in constants
            assert made_by.get(node.input[0]) not in ("Cast", "Constant")


def types(model):
    """By tensor, as ONNX infers them."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    found = {each.name: each.type.tensor_type.elem_type for each in (*graph.value_info, *graph.input, *graph.output)}
    return found | {each.name: each.data_type for each in graph.initializer}


def product_types(model):
    known = types(model)
    return {known[node.input[0]] for node in model.graph.node if node.op_type in ("MatMul", "Gemm", "Conv")}
