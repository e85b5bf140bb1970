import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphkit
from graphkit.errors import Unsupported, UsageError
from graphkit.passes.opset.conversion import convert_function, convert_opset
from tests.helpers import parsed, random, run_onnx, whole_proto

X = random(2, 4, 5, 6).astype(np.float16).astype(np.float32)
STORED = {
    "up": np.float32([1, 1, 1.7, 2]),
    "down": np.float32([1, 1, 0.7, 0.6]),
    "two": np.float32([1.5, 2]),
    "four": random(4),
    "one": np.int64([1]),
    "last": np.int64([-1]),
    "pads": np.int64([1, 2]),
    "rois": np.float32([[0.5, 1, 4, 4]]),
    "grid": random(2, 3, 3, 2),
    "places": np.int64([[[[1]]]]),
    "update": np.float32([[[[7]]]]),
}


def model_of(body, opset, shape="2,4,5,6", ir_version=10):
    stored = {name: data for name, data in STORED.items() if f", {name}" in body}
    return parsed(f"g (float[{shape}] x) => (y) {{ {body} }}", opset, ir_version, **stored)


def converted(model, version):
    graph = graphkit.load(model)
    convert_opset(graph, version)
    result = whole_proto(graph)
    assert {entry.version for entry in result.opset_import if not entry.domain} == {version}
    return result


@pytest.mark.parametrize(
    ("body", "source", "targets"),
    [
        ("y = Softmax(x)", 11, [13, 18]),
        ("y = LogSoftmax<axis=2>(x)", 9, [13]),
        ("y = Hardmax<axis=-2>(x)", 11, [14]),
        ("y = Softmax<axis=1>(x)", 13, [12, 7]),
        ("y = Softmax(x)", 18, [11, 9]),
        ("y = Resize(x, up)", 10, [11, 13, 19]),
        ("y = Resize(x, down)", 10, [11, 18]),
        ('y = Resize<mode="linear">(x, down)', 10, [11, 18]),
        ('y = Upsample<mode="linear">(x, up)', 9, [7, 10, 11, 18]),
        ("y = Upsample<scales=[1.0, 1.0, 1.7, 2.0]>(x)", 7, [9, 10, 13]),
        ('y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , up)', 18, [13, 11, 10]),
        ("y = Resize<axes=[2, 3]>(x, , two)", 18, [13, 11]),
        ('e = Constant<value=float[0] {}>() y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", '
         'nearest_mode="floor">(x, e, up)', 11, [13]),
        ("y = RoiAlign<output_height=2, output_width=2>(x, rois, one)", 10, [16]),
        ("y = ReduceMean<axes=[1, -1]>(x)", 11, [18, 7]),
        ("y = ReduceSum<keepdims=0>(x, last)", 18, [13, 12, 9]),
        ("y = ReduceMax(x)", 18, [17]),
        ("y = Unsqueeze(x, last)", 13, [11, 9]),
        ("t = Unsqueeze<axes=[0, 2]>(x) y = Squeeze<axes=[2]>(t)", 9, [13]),
        ("a, y = Split<axis=1>(x)", 11, [13, 18]),
        ("a, y = Split<axis=1, split=[1, 3]>(x)", 11, [18]),
        ("a, y = Split<axis=2, num_outputs=2>(x)", 18, [17, 11]),
        ('y = GridSample<mode="bicubic">(x, grid)', 16, [20]),
        ('y = GridSample<mode="linear">(x, grid)', 20, [16]),
        ("y = GroupNormalization<num_groups=2>(x, two, two)", 18, [21]),
        ("h = Cast<to=10>(x) c = Clip<min=0.0>(h) p = Pad<pads=[0,0,0,1,0,0,0,1], value=2.0>(c) "
         "y = Cast<to=1>(p)", 10, [13]),
        ("y = Pad(x, pads, , last)", 18, [13, 10]),
        ("y = Slice<starts=[1], ends=[3], axes=[2]>(x)", 9, [13]),
        ("y, i = TopK<k=2>(x)", 9, [11]),
        ("y = Scatter<axis=1>(x, places, update)", 9, [11, 18]),
        ("y = CastLike(x, one)", 19, [14]),
        ("y = Dropout<ratio=0.3>(x)", 10, [13]),
        ("y = Shape<start=1, end=-1>(x)", 15, [13, 9]),
        ("s = Constant<value_ints=[8, -1]>() y = Reshape<allowzero=1>(x, s)", 18, [13, 11]),
        ("t = Unsqueeze(x, last) y = DFT(t)", 17, [20]),
        ("c = Constant<value=bool {1}>() y = If(c) <then_branch = a () => (p) { p = Softmax(x) }, "
         "else_branch = b () => (q) { q = ReduceMin<axes=[1]>(x) }>", 11, [18]),
    ],
)  # fmt: skip
def test_results_stay_the_same(body, source, targets):
    model = model_of(body, source)
    [expected] = run_onnx(model, {"x": X})
    for target in targets:
        [found] = run_onnx(converted(model, target), {"x": X})
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("target", [7, 13, 18])
def test_broadcasting_by_attribute(target):
    model = model_of("y = Add<broadcast=1, axis=1>(x, four)", 6)
    [found] = run_onnx(converted(model, target), {"x": X})
    np.testing.assert_array_equal(found, X + STORED["four"][:, None, None])


def test_obstacles_are_all_named_and_the_graph_stays():
    model = model_of("a = Gelu(x) b = ReduceMean(a, one) c = Cast<to=6>(b) y = Relu(c)", 20)
    graph = graphkit.load(model)
    with pytest.raises(Unsupported, match=r"(?s)Gelu .* opset 20.*Relu .*int32.*decompose: \{ops: \[Gelu"):
        convert_opset(graph, 13)
    assert whole_proto(graph) == whole_proto(graphkit.load(model))


def test_axes_from_an_input_cannot_become_an_attribute():
    with pytest.raises(Unsupported, match="axes would have to be constant"):
        converted(parsed("g (float[2,3] x, int64[1] a) => (y) { y = ReduceSum(x, a) }"), 11)


def test_a_dropout_mask_would_change():
    with pytest.raises(Unsupported, match="mask is used"):
        converted(model_of("d, y = Dropout(x)", 13), 11)


@pytest.mark.parametrize("version", [0, 6, 999])
def test_an_opset_out_of_range(version):
    with pytest.raises(UsageError, match="from 7 to"):
        converted(model_of("y = Relu(x)", 13), version)


def test_plugins_names_metadata_and_weights_pass_through():
    body = "p = MadeUpTRT<k=3>(x, w) q = acme.Thing(p) [mean] y = ReduceMean<axes=[1]>(q)"
    model = parsed(f"g (float[N,4] x) => (float[N,1] y) {{ {body} }}", 11, 7, {"acme": 2}, w=random(64, 64))
    model.graph.node[2].doc_string = "why"
    helper.set_metadata_props(model.graph.node[2], {"k": "v"})
    result = converted(model, 18)
    mean = result.graph.node[-1]
    assert (mean.name, mean.doc_string, mean.metadata_props[0].value, len(mean.input)) == ("mean", "why", "v", 2)
    assert result.graph.node[:2] == model.graph.node[:2]
    assert (result.graph.initializer, result.graph.output) == (model.graph.initializer, model.graph.output)
    assert (result.ir_version, model.ir_version) == (8, 7)


def test_initializers_of_ir_3_stay_constants():
    model = parsed("g (float[4] x, float[4] w) => (float[4] y) { y = Add(x, w) }", 7, 3, w=random(4))
    assert [info.name for info in converted(model, 8).graph.input] == ["x", "w"]
    result = converted(model, 13)
    onnx.checker.check_model(result, full_check=True)
    assert [info.name for info in result.graph.input] == ["x"]


FUNCTIONS = """
g (float[2,4,5,6] x) => (float[2,1,1,6] y) {
    a = f.Mean<along=[1], slope=0.5>(x)  b = f.Mean<along=[1], slope=0.2>(a)  y = f.Outer(b)
}
<domain: "f", opset_import: ["": 13, "f": 1]> Outer (i) => (o) { o = f.Mean<along=[2], slope=0.1>(i) }
<domain: "f", opset_import: ["": 13]> Mean <along, slope> (i) => (o) {
    t = LeakyRelu<alpha: float = @slope>(i)  o = ReduceMean<axes: ints = @along>(t)
}
"""


def test_functions_get_a_body_for_each_attribute_that_became_an_input():
    model = parsed(FUNCTIONS, 13, domains={"f": 1})
    result = converted(model, 18)
    onnx.checker.check_model(result, full_check=True)
    assert len(result.functions) == 3
    np.testing.assert_array_equal(run_onnx(result, {"x": X}), run_onnx(model, {"x": X}))


def test_a_function_is_converted_for_its_call():
    function = onnx.parser.parse_function(
        '<domain: "f", opset_import: ["": 11]> F (i) => (o) { o = Softmax<axis=3>(i) }'
    )
    graph = graphkit.load(parsed("g (float[2,4,5,6] x) => (y) { y = f.F(x) }", domains={"f": 1}))
    graphkit.analyze(graph)
    result = convert_function(function, graph.nodes[0], 18)
    assert ([node.op_type for node in result.node], result.opset_import[0].version) == (["Softmax"], 18)


def test_constants_that_became_attributes_go():
    result = converted(model_of("y = ReduceSum(x, one)", 18), 11)
    assert [numpy_helper.to_array(tensor) for tensor in result.graph.initializer] == []


def test_a_clip_whose_limits_cross_gives_the_upper_one():
    model = parsed("g (float[3] x) => (y) { y = Clip(x, low, high) }", 13, low=np.float32(2), high=np.float32(1))
    assert run_onnx(converted(model, 9), {"x": np.float32([0, 1.5, 3])})[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_window_that_starts_in_the_padding_is_not_brought_back(op):
    def pool(width):
        node = f"y = {op}<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"
        return parsed(f"g (float[1,1,5,{width}] x) => (float[1,1,3,3] y) {{ {node} }}", 22)

    result, feeds = converted(pool(5), 18), {"x": random(1, 1, 5, 5)}
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_allclose(run_onnx(result, feeds)[0], run_onnx(pool(5), feeds)[0], atol=1e-6)
    mixed = pool(4)
    next(each for each in mixed.graph.node[0].attribute if each.name == "pads").ints[3] = 0
    with pytest.raises(Unsupported, match="one more window"):
        converted(mixed, 18)
