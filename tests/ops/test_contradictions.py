"""Shapes that ONNX Runtime refuses are an error that names the node and the shapes."""

import numpy as np
import pytest

import graphkit
from graphkit.errors import ShapeError
from tests.helpers import run_onnx, single_node
from tests.ops.oracle import zeros_for

IMAGE = [1, 4, 8, 8]
INDEX = np.zeros((1, 1), np.int64)

CASES = [
    ("Gemm", [[2, 4], [4, 1], [2, 5]], {}),
    ("Einsum", [[2, 4]], {"equation": "ii->i"}),
    ("Conv", [IMAGE, [6, 4, 3, 3], [5]], {}),
    ("Conv", [IMAGE, [6, 4, 3, 3]], {"kernel_shape": [5, 5]}),
    ("Conv", [IMAGE, [6, 1, 3, 3]], {"group": 4}),
    ("ConvTranspose", [IMAGE, [4, 6, 3, 3]], {"group": 3}),
    ("PRelu", [IMAGE, [3]], {}),
    ("Softmax", [IMAGE], {"axis": 4}),
    ("LayerNormalization", [IMAGE, [8], [3]], {}),
    ("RMSNormalization", [IMAGE, [3]], {}),
    ("InstanceNormalization", [IMAGE, [5], [5]], {}),
    ("GroupNormalization", [IMAGE, [4], [4]], {"num_groups": 3}),
    ("BatchNormalization", [IMAGE, [4], [3], [4], [4]], {}),
    ("QuantizeLinear", [IMAGE, [3]], {}),
    ("Attention", [IMAGE, IMAGE, IMAGE, [7, 8]], {}),
    ("Attention", [IMAGE, [1, 3, 8, 8], [1, 3, 8, 8]], {}),
    ("RNN", [[5, 3, 10], [1, 2, 10], [1, 2, 2], [1, 2]], {"hidden_size": 2}),
    ("RNN", [[5, 3, 10], [1, 2, 10], [1, 2, 2], [1, 4], np.ones(3, np.int32), [1, 4, 2]], {"hidden_size": 2}),
    ("GatherElements", [IMAGE, INDEX], {}),
    ("ScatterElements", [[2, 4], INDEX, [1, 3]], {}),
    ("ScatterND", [[2, 4], INDEX, [1, 3]], {}),
    ("Unsqueeze", [IMAGE, np.array([0, 0])], {}),
    ("TopK", [IMAGE, np.array([9])], {"outputs": ["y", "places"]}),
    ("Concat", [[2, 4], [4]], {"axis": 0}),
    ("DepthToSpace", [[2, 4]], {"blocksize": 2}),
    ("SpaceToDepth", [IMAGE], {"blocksize": 3}),
]


@pytest.mark.parametrize(("op", "operands", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_the_error_names_the_node_and_its_input_shapes(op, operands, attrs):
    inputs = {f"x{index}": operand for index, operand in enumerate(operands)}
    stored = [name for name, operand in inputs.items() if isinstance(operand, np.ndarray)]
    model = single_node(op, inputs, stored, opset=23, **attrs)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_onnx(model, zeros_for(model))
    with pytest.raises(ShapeError, match="node 'node'") as caught:
        graphkit.analyze(model)
    for operand in operands:
        assert str(list(getattr(operand, "shape", operand))) in str(caught.value)
