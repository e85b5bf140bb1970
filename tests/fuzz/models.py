"""Seeded random models in several types and opsets, some with declarations that have gone stale."""

from itertools import count

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, shape_inference

from tests.fuzz.builder import Made, declared
from tests.fuzz.operators import WideBuilder

OPSETS = (9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 23)


def random_model(seed):
    """Its open sizes are named N and M. It declares nothing but its inputs, and the ranks of its outputs."""
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float32, np.float32, np.float64, np.float16][rng.integers(5)]
    builder = WideBuilder(rng, int(rng.choice(OPSETS)), dtype, count())
    batch, width = [(2, 3), ("N", 3), ("N", "M")][seed % 3]
    builder.pool = [Made("x0", (batch, 2, 4, width)), Made("x1", (batch, 4)), Made("stored", (2, 2, 4, 3))]
    builder.initializers.append(numpy_helper.from_array(rng.normal(0, 2, (2, 2, 4, 3)).astype(dtype), "stored"))
    inputs = [declared(made.name, dtype, made.shape) for made in builder.pool[:2]]
    inputs.append(helper.make_tensor_value_info("flag", TensorProto.BOOL, []))
    builder.grow(int(rng.integers(4, 20)))
    results = dict.fromkeys([builder.pool[-1], *(builder.pick(builder.pool[3:]) for _ in range(3))])
    outputs = [declared(made.name, dtype, [None] * len(made.shape)) for made in results]
    graph = helper.make_graph(builder.nodes, "random", inputs, outputs, builder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", builder.opset)], ir_version=10)


def with_declarations(model, size=None):
    """A copy with ONNX's inferred shapes. With `size` they are those of an export at that size, and so are stale."""
    traced = onnx.ModelProto.FromString(model.SerializeToString())
    for dim in (dim for info in traced.graph.input for dim in info.type.tensor_type.shape.dim):
        if size is not None and dim.dim_param:
            dim.dim_value = size
    result = shape_inference.infer_shapes(traced)
    for kept, own in ((result.graph.input, model.graph.input), (result.graph.output, model.graph.output)):
        del kept[:]
        kept.extend(own)
    return result
