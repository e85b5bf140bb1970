import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphkit.errors import GraphkitError, GraphkitWarning, ModelError
from graphkit.formats.onnx.text import parse_text, to_text
from tests.helpers import parsed, random, run_onnx


def relu():
    return parsed("g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")


def round_trip(model):
    return onnx.parser.parse_model(to_text(onnx.ModelProto.FromString(model.SerializeToString()), "m.onnxtxt"))


@pytest.mark.parametrize(
    "name", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT4", "UINT2", "FLOAT4E2M1", "COMPLEX64", "BOOL"]
)
def test_elements_come_back_bit_for_bit(name):
    data = np.abs(random(7, 3)).astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name)))
    model = relu()
    model.graph.initializer.append(numpy_helper.from_array(data, "/a/b:0"))
    [tensor] = round_trip(model).graph.initializer
    assert (tensor.name, numpy_helper.to_array(tensor).tobytes()) == ("/a/b:0", data.tobytes())


def test_a_constant_with_an_odd_name_and_odd_numbers():
    data = np.float32([np.nan, -np.inf, 1e-42, -0.0])
    model = relu()
    model.graph.node.append(helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(data, "/c")))
    assert numpy_helper.to_array(round_trip(model).graph.node[1].attribute[0].t).tobytes() == data.tobytes()


def test_defaults_of_function_attributes():
    text = """g (float[4] x) => (float[4] y) { y = f.F(x) }
    <domain: "f", opset_import: ["": 18]> F <other, slope: float = 0.25> (i) => (o)
    { o = LeakyRelu<alpha: float = @slope>(i) }"""
    [found] = run_onnx(round_trip(parsed(text, domains={"f": 1})), {"x": np.float32([-4, -8, 0, 1])})
    assert found.tolist() == [-1, -2, 0, 1]


def test_what_is_dropped_is_said():
    model = relu()
    model.doc_string = model.graph.node[0].doc_string = "words"
    helper.set_model_props(model, {"k": "v"})
    with pytest.warns(GraphkitWarning, match=r"cannot hold: doc strings of nodes\. "):
        result = round_trip(model)
    assert (result.doc_string, result.metadata_props) == ("words", model.metadata_props)


def test_what_would_change_results_is_refused():
    sparse, binary = relu(), relu()
    values, indices = numpy_helper.from_array(np.float32([1]), "s"), numpy_helper.from_array(np.int64([2]))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    binary.graph.node[0].attribute.append(helper.make_attribute("blob", b"\xff"))
    for model, cause in ((sparse, "sparse_initializer"), (binary, "not UTF-8")):
        with pytest.raises(GraphkitError, match=cause):
            round_trip(model)


@pytest.mark.parametrize("text", ["hello", "<ir_version: 99999999999999999999999> g () => () {}"])
def test_text_that_is_no_model(text):
    with pytest.raises(ModelError, match=r"notes\.txt is not valid ONNX text"):
        parse_text(text, "notes.txt")
