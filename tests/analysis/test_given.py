import numpy as np
import onnx
import pytest

import graphkit
from graphkit.analysis.given import parse_shape
from graphkit.errors import ShapeError, UsageError
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import at, parsed, random, rewritten, run_onnx


def linear(inputs, outputs="float[?,3] y"):
    return parsed(f"g ({inputs}) => ({outputs}) {{ y = MatMul(x, w) }}", w=random(4, 3))


def sizes(info):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


@pytest.mark.parametrize(
    "text", ["1x3x8", "1,3,8", "[1, 3, 8]", "(1, 3, 8,)", " 1 X 3 x 8 ", (1, 3, 8), np.array([1, 3, 8])]
)
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == ["1", "3", "8"]


def test_shapes_with_names_and_scalars():
    assert [parse_shape(text) for text in ("max_len,2", "[]", "7", "max(a, b),x")] == [
        ["max_len", "2"],
        [],
        ["7"],
        ["max(a, b)", "x"],
    ]


@pytest.mark.parametrize("text", ["", "1x", "1,,3", "-1x3", "1.5,3", "1xNx3", "9" * 30])
def test_what_is_no_shape(text):
    with pytest.raises(UsageError, match="shape"):
        parse_shape(text)


@pytest.mark.parametrize(
    ("declared", "symbol"), [("?", "x_0"), ('"batch size"', "batch_size"), ("lambda", "lambda_"), ("-1", "x_0")]
)
def test_open_sizes_get_names_that_can_be_bound(declared, symbol):
    model = linear(f"float[{declared},4] x")
    assert graphkit.analyze(model).to_dict()["totals"]["macs"] == f"12*{symbol}"
    assert [graphkit.analyze(model, dims={symbol: size}).total() for size in (5, 0)] == [60, 0]


def test_a_size_may_be_a_formula():
    model = linear('float["past_len + seq_len",4] x')
    assert at(graphkit.analyze(model).total(), past_len=5, seq_len=2) == 84
    assert graphkit.analyze(model, dims={"past_len": 5, "seq_len": "past_len - 3"}).total() == 84
    assert at(graphkit.analyze(linear("float[total,4] x"), dims={"total": "a+b"}).total(), a=1, b=2) == 36


def test_a_shape_binds_its_names_in_the_other_inputs():
    model = parsed('g (float[s] a, float[p] b, float["p + s"] mask) => (y) { y = Neg(mask) }')
    written, result = rewritten(model, shapes={"mask": (9,), "a": (2,)})
    assert [sizes(info) for info in written.graph.input] == [[2], [7], [9]]
    assert result.after.total(metric="flops") == 9


def test_a_size_that_the_weights_force_is_solved():
    report = graphkit.analyze(linear("float[n,width] x"))
    assert (list(report.costs.symbols), report.costs.solved) == (["n"], {"width": 4})
    assert report.to_dict()["tensors"]["x"]["shape"] == ["n", 4]


def test_overriding_a_stored_size_warns_and_renews_the_declarations():
    model = parsed("g (float[1,4] x) => (float[1,3] y) <float[1,4] r> { r = Relu(x) y = MatMul(r, w) }", w=random(4, 3))
    with pytest.warns(graphkit.GraphkitWarning, match=r"stored as \[1, 4\]; using \[8, 4\]"):
        written, result = rewritten(model, shapes="8x4")
    onnx.checker.check_model(written, full_check=True)
    assert (result.after.total(), run_onnx(written, {"x": random(8, 4)})[0].shape) == (96, (8, 3))


def test_without_shapes_the_interface_stays():
    model = linear("float[N,4] x", "float[rows,3] y")
    written, _ = rewritten(model, InferShapes())
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)


def test_a_shape_that_the_graph_cannot_take_names_the_node():
    with pytest.raises(ShapeError, match=r"MatMul node 'y' cannot take \[2, 5\] and \[4, 3\]"):
        graphkit.analyze(linear("float[n,k] x"), shapes={"x": (2, 5)})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"shapes": {"X": "1x4"}}, "no input 'X'. Did you mean 'x'"),
        ({"shapes": "4"}, "needs 2 sizes, not 1"),
        ({"dims": {"bach": 2}}, "no size 'bach'. Did you mean 'batch'"),
        ({"dims": {"batch": -2}}, "cannot be -2"),
        ({"dims": {"batch": 1.5}}, "integer or a formula"),
        ({"dims": {"batch": "a", "a": "batch"}}, "one another"),
        ({"dims": {"batch": 2}, "shapes": "3x4"}, "given as 2, but as 3"),
        ({"values": {"x": "many"}}, "no value for the input 'x'"),
        ({"inputs": {}}, "lack 'x'"),
    ],
)
def test_mistakes(options, problem):
    with pytest.raises(UsageError, match=problem):
        graphkit.analyze(linear("float[batch,4] x"), **options)


def test_a_value_becomes_a_constant():
    model = parsed("g (float[6] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    written, result = rewritten(model, values={"s": "[-1, 2]"})
    assert [info.name for info in written.graph.input] == ["x"]
    assert (
        result.after.to_dict()["tensors"]["y"]["shape"] == [3, 2] == list(run_onnx(written, {"x": random(6)})[0].shape)
    )


def test_a_symbol_from_data_is_bound_in_the_costs_only():
    model = parsed("g (float[10] x) => (float[1,?] y) { i = NonZero(x) f = Cast <to = 1> (i) y = Neg(f) }")
    written, result = rewritten(model, InferShapes(), dims={"nonzero_1": 4})
    assert (result.after.status, result.after.total(metric="flops")) == ("exact", 10 + 4)
    assert sizes(written.graph.output[0]) == [1, None]
    with pytest.raises(UsageError, match=r"0\.\.10"):
        graphkit.analyze(model, dims={"nonzero_1": 11})
