"""Counts and shapes that are easy to get wrong, and the rules for FLOPs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from graphkit.errors import ShapeError
from tests.helpers import at, parsed, random, run_onnx, single_node
from tests.ops.oracle import agrees_with_runtime, report_of, zeros_for

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def totals(model, **options):
    report = report_of(model, **options)
    assert report["status"] != "incomplete", report["uncounted"]
    return report["totals"]


def shape(model, **options):
    return report_of(model, **options)["tensors"]["y"]["shape"]


def node(op, *shapes, **attrs):
    return single_node(op, {f"x{index}": given for index, given in enumerate(shapes)}, **attrs)


def recurrent(op, gates, directions=1, **attrs):
    direction = "bidirectional" if directions == 2 else "forward"
    weights = ([directions, 20 * gates, size] for size in (10, 20))
    return node(op, [5, 3, 10], *weights, hidden_size=20, direction=direction, **attrs)


@pytest.mark.parametrize(
    ("model", "wanted_shape", "macs"),
    [
        (node("ConvTranspose", [1, 3, 2, 2], [3, 1, 2, 2], strides=[2, 2]), [1, 1, 4, 4], 48),
        (node("ConvTranspose", [1, 4, 5, 5], [4, 3, 3, 3], group=2, strides=[2, 2]), [1, 6, 11, 11], 2700),
        (node("MatMul", [2, 3], [4, 3, 5]), [4, 2, 5], 120),
        (node("MatMul", [20, 10], [10]), [20], 200),
        (node("MatMul", [10], [10]), [], 10),
        (node("MatMul", [2**21] * 2, [2**21] * 2), [2**21] * 2, 2**63),
        (node("MatMul", ["N", 4], [4, 3]), ["N", 3], "12*N"),
        (node("Gemm", [2, 5, 3], [7, 5], transA=1, transB=1, opset=29), [2, 3, 7], 2 * 3 * 7 * 5),
        (node("Einsum", [1, 3, 4], [2, 4, 5], equation="...ij,...jk->...ik"), [2, 3, 5], 120),
        (node("Einsum", [2, 3], [3, 4], [4, 5], equation="ij,jk,kl"), [2, 5], 2 * 3 * 4 + 2 * 4 * 5),
        (node("Einsum", [3, 3], equation="ii"), [], 0),
        (recurrent("LSTM", 4), [5, 1, 3, 20], 36_000),
        (recurrent("GRU", 3), [5, 1, 3, 20], 27_000),
        (recurrent("LSTM", 4, directions=2), [5, 2, 3, 20], 72_000),
        (recurrent("GRU", 3, directions=2), [5, 2, 3, 20], 54_000),
        (recurrent("RNN", 1, layout=1), [5, 3, 1, 20], 9_000),
        (node("Attention", *[[1, 2, 8, 4]] * 3, opset=23), [1, 2, 8, 4], 1024),
        (
            node("Attention", [1, 3, 16], [1, 5, 8], [1, 5, 12], q_num_heads=4, kv_num_heads=2, opset=23),
            [1, 3, 24],
            600,
        ),
        (node("GroupedMatMul", ["M", 4], [8, 4, 3], np.zeros((5, 2), np.int64), opset=29), None, 5 * 2 * 4 * 3),
        (node("CausalConvWithState", [2, 3, "L"], [3, 1, 4], outputs=["y", "s"], opset=29), [2, 3, "L"], "24*L + 24"),
    ],
    ids=lambda given: given.graph.node[0].op_type if isinstance(given, onnx.ModelProto) else "",
)
def test_shape_and_macs(model, wanted_shape, macs):
    assert totals(model)["macs"] == macs
    assert wanted_shape is None or shape(model) == wanted_shape


def test_attention_counts_its_past_in_one_formula():
    inputs = {name: [1, 2, "S", 4] for name in "qkv"} | {"": None} | {name: [1, 2, "past", 4] for name in ("pk", "pv")}
    macs = totals(single_node("Attention", inputs, outputs=["y", "k2", "v2"], opset=23))["macs"]
    assert [at(macs, S=8, past=0), at(macs, S=1, past=8)] == [1024, 2 * 9 * 8]


def test_rotary_tables_are_no_parameters():
    inputs = {"x": [1, 2, 3, 8], "cos": random(1, 3, 4), "sin": random(1, 3, 4)}
    found = totals(single_node("RotaryEmbedding", inputs, ["cos", "sin"], opset=23))
    assert (found["params"], found["flops"], found["weight_bytes"]) == (0, 3 * 48, 2 * 48)


def test_a_quantized_conv_counts_as_the_float_one():
    scale, zero = np.float32(1), np.uint8(0)
    inputs = {"x": np.zeros((1, 3, 8, 8), np.uint8), "xs": scale, "xz": zero, "w": np.zeros((4, 3, 3, 3), np.uint8)}
    inputs |= {"ws": np.ones(4, np.float32), "wz": np.zeros(4, np.uint8), "ys": scale, "yz": zero}
    found = totals(single_node("QLinearConv", inputs, list(inputs)[1:]))
    assert (found["macs"], found["params"]) == (3888, 108)


def test_a_four_bit_matmul_counts_at_its_logical_size():
    inputs = {"x": [2, 32], "w": np.zeros((16, 1, 16), np.uint8), "scales": np.ones(16, np.float32)}
    found = totals(
        single_node("MatMulNBits", inputs, ["w", "scales"], domain="com.microsoft", K=32, N=16, bits=4, block_size=32)
    )
    assert (found["macs"], found["params"]) == (1024, 512)


def test_a_shared_weight_counts_once():
    found = totals(parsed("g (float[2,4] x) => (y) { h = MatMul(x, w) y = MatMul(h, w) }", w=random(4, 4)))
    assert (found["params"], found["macs"]) == (16, 64)


def test_weights_in_constant_nodes_are_parameters():
    text = """g (float[1,4] x) => (y) {
        w = Constant<value = float[4,3] {1,2,3,4,5,6,7,8,9,10,11,12}>() b = Constant<value = float[3] {1,2,3}>()
        y = Gemm(x, w, b) }"""
    found = totals(parsed(text))
    assert (found["params"], found["macs"], found["flops"]) == (15, 12, 27)


@pytest.mark.parametrize("opset", [10, 11, 12, 19, 22])
@pytest.mark.parametrize(("size", "kernel", "pad", "wanted"), [(12, 1, 0, 6), (5, 2, 1, 3)])
def test_a_last_window_does_not_start_in_the_padding(opset, size, kernel, pad, wanted):
    attrs = {"kernel_shape": [kernel], "pads": [pad, pad], "strides": [2], "ceil_mode": 1}
    assert shape(node("MaxPool", [1, 1, size], opset=opset, **attrs)) == [1, 1, wanted]


def test_a_pooling_window_may_exceed_its_input_by_less_than_a_stride():
    model = node("MaxPool", [1, 1, 1], kernel_shape=[2], strides=[2])
    assert shape(model) == list(run_onnx(model, zeros_for(model))[0].shape)


def test_stale_value_info_is_ignored():
    model = parsed("g (float[1,4] x) => (float[1,3] y) <float[1,4] h> { h = Relu(x) y = MatMul(h, w) }", w=random(4, 3))
    with pytest.warns(UserWarning):
        report = report_of(model, shapes={"x": (8, 4)})
    assert (report["tensors"]["y"]["shape"], report["totals"]["macs"]) == ([8, 3], 96)


def test_nodes_may_be_listed_in_any_order():
    assert totals(parsed("g (float[2,4] x) => (y) { y = MatMul(h, w) h = Relu(x) }", w=random(4, 3)))["macs"] == 24


@pytest.mark.parametrize(
    "unused", [{"roi": np.zeros(0, np.float32), "scales": np.zeros(0, np.float32)}, {"": None, " ": None}]
)
@pytest.mark.parametrize("opset", [11, 13])
def test_resize_to_sizes(unused, opset):
    inputs = {"x": [1, 1, 4, 4], **unused, "sizes": np.array([1, 1, 8, 8])}
    assert shape(single_node("Resize", inputs, ["roi", "scales", "sizes"], opset=opset)) == [1, 1, 8, 8]


@pytest.mark.parametrize(
    ("back", "wanted"), [('y = Resize(h, "", twice)', 42), ('s = Shape(x) y = Resize(h, "", "", s)', 41)]
)
def test_an_odd_size_halved_and_interpolated_back(back, wanted):
    text = f"g (float[1,1,H,W] x) => (y) {{ h = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) {back} }}"
    model = parsed(text, w=random(1, 1, 3, 3), twice=np.array([1, 1, 2, 2], np.float32))
    assert [at(size, H=41, W=41) for size in shape(model)] == [1, 1, wanted, wanted]


@pytest.mark.parametrize(
    ("limits", "wanted"), [((-1, INT64_MIN, -1), 5), ((-1, INT64_MIN, -2), 3), ((1, INT64_MAX, 1), 4)]
)
def test_slices_to_either_end(limits, wanted):
    start, end, step = (np.array([limit]) for limit in limits)
    given = {"start": start, "end": end, "axis": np.array([0]), "step": step}
    assert shape(single_node("Slice", {"x": [5], **given}, given)) == [wanted]


def external(name, dtype, dims):
    tensor = TensorProto(name=name, data_type=dtype, dims=dims, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=f"{name}.bin")
    return tensor


@pytest.mark.filterwarnings("ignore::graphkit.errors.GraphkitWarning")
def test_weights_whose_file_is_absent_still_count(tmp_path):
    model = parsed("g (float[1,32768] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(external("w", TensorProto.FLOAT, [32768, 32768]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    found = totals(tmp_path / "m.onnx")
    assert found["macs"] == found["params"] == 1_073_741_824


def test_a_shape_may_be_stored_externally(tmp_path):
    model = parsed("g () => (y) { y = ConstantOfShape(size) }")
    model.graph.initializer.append(external("size", TensorProto.INT64, [2]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "size.bin").write_bytes(np.array([3, 7], "<i8").tobytes())
    assert shape(tmp_path / "m.onnx") == [3, 7]


def test_counting_goes_on_after_an_unknown_operator_with_a_declared_shape():
    text = "g (float[2,4] x) => (y) <float[2,4] h> { h = acme.Mystery(x) y = MatMul(h, w) }"
    report = report_of(parsed(text, domains={"acme": 1}, w=random(4, 3)))
    assert (report["status"], report["totals"]["macs"]) == ("incomplete", 24)
    assert [entry["op"] for entry in report["uncounted"]] == ["Mystery"]


@pytest.mark.parametrize(
    "model",
    [
        node("MatMul", [2, 3], [4, 5]),
        node("Add", [2, 3], [4, 5]),
        node("Concat", [2, 3], [4, 5], axis=0),
        node("Gemm", [2, 3], [4, 5]),
        node("Einsum", [2, 3], [4, 5], equation="ij,jk"),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_a_contradiction_names_the_node_and_both_shapes(model):
    with pytest.raises(ShapeError, match=r"'node'.*\[2, 3\] and \[4, 5\]"):
        report_of(model)


X = [2, 4, 6, 8]  # 384 elements


@pytest.mark.parametrize(
    ("model", "flops"),
    [
        (node("Conv", X, [5, 4, 1, 1], [5]), (2 * 4 + 1) * 480),
        (node("Sum", X, X, X), 2 * 384),
        (node("Gelu", X, opset=20), 384),
        (node("ReduceMean", X), 384),
        (node("MaxPool", X, kernel_shape=[2, 2], strides=[2, 2]), 4 * 96),
        (node("Softmax", X), 5 * 384),
        (node("LayerNormalization", X, [8]), 7 * 384),
        (node("RMSNormalization", X, [8], opset=23), 4 * 384),
        (node("BatchNormalization", X, *[[4]] * 4), 2 * 384),
        (node("GridSample", X, [2, 3, 3, 2], mode="bicubic"), 2 * 4**2 * 72),
        (node("Transpose", X), 0),
        (node("Attention", *[[1, 2, 8, 4]] * 3, is_causal=1, opset=23), 2 * 1024 + 7 * 128),
        (recurrent("LSTM", 4), 2 * 36_000 + 300 * (4 + 4 + 5)),
        (node("DFT", [3, 16, 1], opset=20), 3 * 5 * 16 * 4),
        (node("Det", [5, 3, 3]), 5 * 18),
    ],
    ids=lambda given: given.graph.node[0].op_type if isinstance(given, onnx.ModelProto) else "",
)
def test_flops(model, flops):
    assert totals(model)["flops"] == flops


def test_a_transform_of_an_open_length_has_an_exact_formula():
    formula = totals(node("DFT", [1, "n", 2], opset=20))["flops"]
    assert [at(formula, n=n) for n in (1, 2, 16, 17, 400)] == [0, 10, 5 * 16 * 4, 5 * 17 * 5, 5 * 400 * 9]


@pytest.mark.parametrize(
    "model",
    [
        node("Crop", [1, 3, 9, 8], border=[1, 2, 3, 1], opset=8),
        node("ImageScaler", [1, 2, 4, 4], scale=2.0, bias=[1.0, 2.0], opset=8),
        node("MaxUnpool", [1, 1, 3, 2], np.zeros((1, 1, 3, 2), np.int64), kernel_shape=[2, 3], strides=[2, 2]),
        node("MaxRoiPool", [1, 3, 8, 8], [4, 5], pooled_shape=[2, 3]),
        single_node("AffineGrid", {"t": [2, 2, 3], "size": np.array([2, 1, 5, 7])}, ["size"], opset=20),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_rare_operators_have_the_runtimes_shapes(model):
    assert agrees_with_runtime(model)


def test_sizes_from_data_have_bounds():
    model = parsed(
        "g (float[1,9,4] b, float[1,2,9] s) => (y) { y = NonMaxSuppression(b, s, most) }", most=np.array([4])
    )
    assert report_of(model)["symbols"] == {"nms_1": {"origin": "data", "node": "y", "min": 0, "max": 8}}


def test_a_weight_for_clip_also_holds_for_a_clip_to_six():
    model = parsed("g (float[2,4] x) => (y) { y = Clip(x, low, high) }", low=np.float32(0), high=np.float32(6))
    assert report_of(model, activation_costs={"Clip": 3})["totals"]["flops"] == 3 * 8


def test_padding_to_an_even_size_gives_a_short_formula():
    steps = "n = Shape(x) odd = Mod(n, two) pads = Concat <axis = 0> (zero, odd) y = Pad(x, pads)"
    model = parsed(f"g (float[N] x) => (y) {{ {steps} }}", two=np.array([2]), zero=np.array([0]))
    assert report_of(model)["tensors"]["y"]["shape"] == ["2*((N + 1)//2)"]


def test_a_convolution_that_always_runs_has_an_output():
    steps = "c = Conv <strides = [4]> (x, w) y = Slice(c, zero, one, two)"
    numbers = {name: np.array([number]) for number, name in enumerate(["zero", "one", "two"])}
    model = parsed(f"g (float[1,1,N] x) => (y) {{ {steps} }}", w=random(1, 1, 4), **numbers)
    assert report_of(model)["tensors"]["y"]["shape"] == [1, 1, 1]


def test_a_mask_and_its_negation_share_one_symbol():
    model = parsed("g (bool[2,4] m) => (y, z) { n = Not(m) y = NonZero(n) z = NonZero(m) }")
    report = report_of(model)
    (symbol,) = report["symbols"]
    assert [at(report["tensors"][name]["shape"][1], **{symbol: 3}) for name in "yz"] == [3, 5]
