import numpy as np
import onnx
import pytest

import graphkit
from graphkit.analysis.inputs.spec import parse_shape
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


@pytest.mark.filterwarnings("ignore::graphkit.GraphkitWarning")
@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_saved_body_is_declared_for_the_given_shape(tmp_path, batch):
    text = f"""g (float[{batch},4] x) => (float[1,4] y) {{
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[1,4] s) => (bool more, float[1,4] t) <float[1,4] h> {{
            more = Identity(go) h = MatMul(s, w) t = Tanh(h) }}> }}"""
    graphkit.save(graphkit.load(parsed(text, trips=np.array(2), w=random(4, 4)), shapes="x:8,4"), tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    x, w = random(8, 4), random(4, 4)
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", {"x": x})[0], np.tanh(np.tanh(x @ w) @ w), atol=1e-5)


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        ("int64[?,?]", "[[1, 2, 3], [4, 5, 6]]", [[1, 2, 3], [4, 5, 6]]),
        ("int64[2,2]", "1 2 3 4", [[1, 2], [3, 4]]),
        ("int64[1]", "(9007199254740993,)", [2**53 + 1]),
        ("int64[0]", "[]", []),
        ("int64[]", "7", 7),
        ("bool[2]", "True", [True, True]),
    ],
)
def test_values_as_people_type_them(declared, text, expected):
    written, _ = rewritten(parsed(f"g ({declared} v) => (y) {{ y = Identity(v) }}"), values={"v": text})
    assert run_onnx(written, {})[0].tolist() == expected


def test_a_value_binds_its_names_in_the_other_inputs():
    model = parsed("g (float[N,4] x, float[N,1] m) => (float[N,4] y) { y = Mul(x, m) }")
    assert sizes(rewritten(model, values={"m": "1,2,3"})[0].graph.input[0]) == [3, 4]
    assert sizes(rewritten(model, values={"m": "1"})[0].graph.input[0]) == ["N", 4]


def test_one_name_given_two_sizes_warns():
    model = parsed("g (float[N] a, float[N] b) => (y) { y = Concat <axis = 0> (a, b) }")
    with pytest.warns(graphkit.GraphkitWarning, match="'N', but they are given as 2 and as 3"):
        assert graphkit.analyze(model, shapes={"a": [2], "b": [3]}).to_dict()["tensors"]["y"]["shape"] == [5]


@pytest.mark.parametrize("options", [{"shapes": {"w": "4x7"}}, {"dims": {"M": 7}}])
def test_a_stored_input_takes_no_other_size(options):
    with pytest.raises(UsageError, match=r"'w' is a stored tensor of shape \[4, 3\]"):
        graphkit.load(linear("float[1,4] x, float[4,M] w"), **options)
