from copy import deepcopy

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.analysis.inputs.spec import spec_of
from graphkit.errors import GraphkitError
from graphkit.passes.edit_io import EditIo
from graphkit.passes.verify import Verify
from tests.helpers import parsed, random, rewritten, run_onnx

MODEL = parsed(
    """g (float[N,3,H,W] x, int64[N] ids) => (float[N,2,H,W] y, int64[N] next, float[N,2,H,W] z) {
        ["/conv/Conv"] y = Conv(x, w)  h = Neg(y)  z = Relu(h)  next = Add(ids, ids) }""",
    w=random(2, 3, 1, 1),
)
X, IDS = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5), np.int64([3, 4])
Y, NEXT, Z = run_onnx(MODEL, {"x": X, "ids": IDS})
EVERYTHING = EditIo(("x", "y"), {"x": "uint8", "ids": "int32", "next": "int32", "y": "fp16"}, {"x": "image", "y": "h"})


def interface(model):
    return [onnx.helper.printable_value_info(info) for info in (*model.graph.input, *model.graph.output)]


def test_all_three_edits_go_by_the_old_names():
    model, _ = rewritten(MODEL, EVERYTHING)
    onnx.checker.check_model(model, full_check=True)
    assert interface(model) == [
        "%image[UINT8, NxHxWx3]", "%ids[INT32, N]", "%h[FLOAT16, NxHxWx2]", "%next[INT32, N]", "%z[FLOAT, Nx2xHxW]"
    ]  # fmt: skip
    found = run_onnx(model, {"image": X.transpose(0, 2, 3, 1).astype(np.uint8), "ids": IDS.astype(np.int32)})
    for each, expected in zip(
        found, (Y.transpose(0, 2, 3, 1).astype(np.float16), NEXT.astype(np.int32), Z), strict=True
    ):
        np.testing.assert_array_equal(each, expected, strict=True)
    assert graphkit.analyze(model, dims={"N": 2, "H": 4, "W": 5}).total("conv") == 2 * 4 * 5 * 6


@pytest.mark.parametrize("inputs", [None, {"x": X, "ids": IDS}])
def test_verify_follows_the_edits(inputs):
    summary = rewritten(MODEL, EVERYTHING, Verify(), inputs=inputs)[1].steps[-1].summary
    assert "largest difference" in summary and "partly" not in summary


def test_real_inputs_are_converted_too():
    graph = graphkit.load(MODEL, inputs={"x": X, "ids": IDS})
    graphkit.Pipeline([EVERYTHING]).run(graph)
    np.testing.assert_array_equal(spec_of(graph).feeds["image"], X.transpose(0, 2, 3, 1).astype(np.uint8), strict=True)


def test_names_can_be_swapped():
    model, _ = rewritten(MODEL, EditIo(rename={"y": "z", "z": "y", "x": "w"}))
    assert (len(model.graph.node), [info.name for info in model.graph.output]) == (4, ["z", "next", "y"])
    np.testing.assert_array_equal(run_onnx(model, {"w": X, "ids": IDS})[0], Y)


def test_a_quantization_annotation_follows_its_tensor():
    model = deepcopy(MODEL)
    model.graph.quantization_annotation.add(tensor_name="x")
    result, _ = rewritten(model, EditIo(rename={"x": "image"}))
    assert [each.graph.quantization_annotation[0].tensor_name for each in (model, result)] == ["x", "image"]


def test_an_input_that_a_body_reads_and_that_is_also_an_output():
    text = """g (float[1,2,3] x, bool c) => (float[1,2,3] x, float[1,2,3] y) {
        y = If(c) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }> }"""
    model, _ = rewritten(parsed(text), EditIo(("x",), rename={"x": "p"}))
    onnx.checker.check_model(model, full_check=True)
    same, negated = run_onnx(model, {"p": random(1, 3, 2), "c": np.array(True)})
    np.testing.assert_array_equal(same, random(1, 3, 2))
    np.testing.assert_array_equal(negated, -random(1, 3, 2).transpose(0, 2, 1))


def test_from_a_pipeline_with_a_glob(tmp_path):
    (tmp_path / "p.yaml").write_text('passes: [edit_io: {dtypes: {"[yz]": Float64}, channels_last: x}]')
    model, _ = rewritten(MODEL, *graphkit.Pipeline.from_yaml(tmp_path / "p.yaml").passes)
    assert [each.dtype.name for each in run_onnx(model, {"x": random(1, 2, 2, 3), "ids": IDS[:1]})] == [
        "float64", "int64", "float64"
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "needs one of"),
        ({"rename": {"h": "a"}}, "no input or output 'h'"),
        ({"rename": {"x": "ids"}}, "would be named 'ids'"),
        ({"channels_last": ("ids",)}, "'ids' channels-last: it has rank 1"),
        ({"dtypes": {"x": "flaot16"}}, "Did you mean 'float16'"),
        ({"dtypes": {"x": "int4"}}, "Cast does not take int4 at opset 18"),
    ],
)
def test_what_cannot_be_done(options, problem):
    with pytest.raises(GraphkitError, match=problem):
        rewritten(MODEL, EditIo(**options))
