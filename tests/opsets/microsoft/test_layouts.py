"""What ONNX Runtime saves after optimizing for a provider: blocked and channels-last layouts, and copies."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit
from graphkit.errors import GraphkitWarning
from tests.helpers import at, parsed, random, run_onnx
from tests.opsets.microsoft.cases import Case, Stored, integers, totals

NCHWC = "com.microsoft.nchwc"
NHWC = "com.ms.internal.nhwc"

# No count of channels but the last is a multiple of 8, so every processor pads them.
CNN = """g (float[batch,3,16,16] x) => (y, z) {
    a = Conv<pads=[1,1,1,1]>(x, w1, b1)  b = Relu(a)
    c = Conv(b, w2, b2)  d = Conv<group=36, pads=[1,1,1,1]>(c, w3)  e = Sigmoid(d)
    f = Conv(e, w4)  g = Add(f, b)  h = BatchNormalization(g, b1, b1, b1, variance)
    i = Conv(h, w5)  j = MaxPool<kernel_shape=[2,2], strides=[2,2]>(i)  k = AveragePool<kernel_shape=[3,3]>(j)
    l = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(k, , twice)
    y = GlobalAveragePool(l)  m = Conv(l, w6)  z = Transpose<perm=[0,2,3,1]>(m)
}"""
CNN_MACS = 256 * (20 * 3 * 9 + 36 * 20 + 36 * 9 + 20 * 36 + 32 * 20) + 144 * 5 * 32


@pytest.fixture(scope="module")
def optimized(tmp_path_factory):
    shapes = {"w1": (20, 3, 3, 3), "w2": (36, 20, 1, 1), "w3": (36, 1, 3, 3), "w4": (20, 36, 1, 1), "b1": (20,)}
    shapes |= {"w5": (32, 20, 1, 1), "w6": (5, 32, 1, 1), "b2": (36,)}
    weights = {name: random(*shape) for name, shape in shapes.items()}
    source = parsed(CNN, variance=np.ones(20, np.float32), twice=np.float32([1, 1, 2, 2]), **weights)
    return saved_by_runtime(source, tmp_path_factory.mktemp("optimized"))


def saved_by_runtime(source, folder):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.optimized_model_filepath = str(folder / "cnn.onnx")
    onnxruntime.InferenceSession(source.SerializeToString(), options, providers=["CPUExecutionProvider"])
    model = onnx.load(options.optimized_model_filepath)
    if not any(node.domain == NCHWC for node in model.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    return model


def test_a_blocked_cnn_has_the_macs_of_its_source(optimized):
    assert at(totals(optimized)["macs"], batch=3) == 3 * CNN_MACS


CHAIN = "g (float[1,3,8,8] x) => (y) { a = Conv(x, u) b = Relu(a) c = Conv(b, v) d = Relu(c) y = Conv(d, w) }"


def pruned_chain(channels, filters):
    """Weights for CHAIN, each with some zeros and without its last `filters` filters."""
    weights = {}
    for name, outputs, inputs, kernel in zip("uvw", channels, (3, *channels), (3, 1, 3), strict=False):
        weight = random(outputs, inputs, kernel, kernel)
        weights[name] = np.where(weight > -0.5, weight, 0)
        weights[name][outputs - filters :] = 0
    return weights


def blocked_chain(weights, block):
    """CHAIN as the runtime saves it on a processor with this block size."""
    stored = {}
    for name, weight in weights.items():
        outputs, inputs, *kernel = weight.shape
        across = 1 if name == "u" else block  # The first Conv reads a plain image.
        padded = np.pad(weight, [(0, -outputs % block), (0, -inputs % across), (0, 0), (0, 0)])
        blocks = padded.reshape(-1, block, padded.shape[1] // across, across, *kernel)
        stored[name] = blocks.transpose(0, 2, 4, 5, 3, 1).reshape(padded.shape)
    text = f"""g (float[1,3,8,8] x) => (y) {{
        b = {NCHWC}.Conv<activation="Relu">(x, u)  d = {NCHWC}.Conv<activation="Relu">(b, v)  e = {NCHWC}.Conv(d, w)
        y = {NCHWC}.ReorderOutput<channels={len(weights["w"])}>(e)
    }}"""
    return parsed(text, domains={NCHWC: 1}, **stored)


def test_the_blocked_chain_has_the_weights_that_the_runtime_saves(tmp_path):
    def filters(model):
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        return [stored[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]

    weights = pruned_chain((20, 32, 12), 4)
    saved = filters(saved_by_runtime(parsed(CHAIN, **weights), tmp_path))
    block = {24: 8, 32: 16}[len(saved[0])]
    for built, expected in zip(filters(blocked_chain(weights, block)), saved, strict=True):
        np.testing.assert_array_equal(built, expected)


@pytest.mark.filterwarnings("ignore:.*look like padding")
@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("channels", [(20, 32, 12), (48, 32, 12), (28, 16, 20), (20, 16, 16)], ids=str)
def test_pruned_weights_are_not_taken_for_padding(channels, block):
    for filters in range(min(channels)):
        weights = pruned_chain(channels, filters)
        found = graphkit.analyze(blocked_chain(weights, block), sparsity=True).to_dict()["totals"]
        for prefix, count in (("", np.size), ("nonzero_", np.count_nonzero)):
            u, v, w = map(count, weights.values())
            assert (found[f"{prefix}macs"], found[f"{prefix}params"]) == (36 * (u + v) + 16 * w, u + v + w), filters


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("block", [8, 16])
def test_only_pruned_filters_that_either_block_size_explains_are_warned_of(block):
    channels = (64, 28, 64)
    params = graphkit.analyze(blocked_chain(pruned_chain(channels, 0), block)).total(metric="params")
    assert params == 64 * 27 + 28 * 64 + 64 * 28 * 9
    with pytest.warns(GraphkitWarning, match=r"^[bd]: .* look like padding"):
        graphkit.analyze(blocked_chain(pruned_chain(channels, 20), block))


def test_blocked_tensors_have_the_shapes_of_a_run(optimized):
    report = graphkit.analyze(optimized, shapes={"x": (2, 3, 16, 16)}).to_dict()
    probed = onnx.ModelProto.FromString(optimized.SerializeToString())
    names = [node.output[0] for node in probed.graph.node]
    del probed.graph.output[:], probed.graph.value_info[:]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = run_onnx(probed, {"x": random(2, 3, 16, 16)})
    assert report["status"] == "exact"
    assert [report["tensors"][name]["shape"] for name in names] == [list(result.shape) for result in results]


IMAGE, CODES = random(2, 8, 6, 10), integers(np.uint8, 2, 8, 6, 10)
PAIR = Stored(np.float32(0.05)), Stored(np.uint8(100))
VECTOR = Stored(np.abs(random(8)))
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1]}


def last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "macs", "params"),
    [
        ("Conv", [IMAGE, Stored(random(4, 4, 3, 2))], WINDOW | {"group": 2}, 2 * 4 * 3 * 4 * 24, 96),
        ("ConvTranspose", [IMAGE, Stored(random(8, 5, 3, 2))], WINDOW, IMAGE.size * 30, 240),
        ("QLinearConv", [CODES, *PAIR, Stored(integers(np.uint8, 3, 8, 1, 1)), *PAIR, *PAIR], {}, CODES.size * 3, 24),
        ("BatchNormalization", [IMAGE, *[VECTOR] * 4], {}, 0, 32),
        ("InstanceNormalization", [IMAGE, VECTOR, VECTOR], {}, 0, 16),
        ("GridSample", [IMAGE, random(2, 3, 5, 2)], {}, 0, 0),
        ("LRN", [IMAGE], {"size": 3}, 0, 0),
        ("SpaceToDepth", [IMAGE], {"blocksize": 2}, 0, 0),
        ("DepthToSpace", [IMAGE], {"blocksize": 2, "mode": "CRD"}, 0, 0),
        *[(f"{kind}Pool", [IMAGE], WINDOW, 0, 0) for kind in ("Average", "Max", "Lp")],
        *[(f"Global{kind}Pool", [IMAGE], {}, 0, 0) for kind in ("Average", "Max", "Lp")],
    ],
)
def test_channels_last_is_the_standard_operator_transposed(op, inputs, attrs, macs, params):
    standard = Case(op, inputs, domain="", **attrs)
    expected = [last(run_onnx(standard.model, standard.feeds)[0])]
    Case(op, [last(inputs[0]), *inputs[1:]], domain=NHWC, **attrs).check(macs, params, expected)


def test_channels_last_with_a_fused_activation():
    weight = random(4, 8, 1, 1)
    case = Case("Conv", [last(IMAGE), Stored(weight)], domain=NHWC, activation="Clip", activation_params=[0.0, 6.0])
    case.check(IMAGE.size * 4, 32, [np.clip(last(IMAGE) @ weight[:, :, 0, 0].T, 0, 6)])


def test_channels_last_resize_has_its_scales_in_that_order():
    case = Case("Resize", [last(IMAGE), None, Stored(np.float32([1, 2, 3, 1]))], domain=NHWC)
    case.check(expected=[last(IMAGE).repeat(2, 1).repeat(3, 2)])


def test_quantized_operators_that_the_standard_lacks():
    pool = Case("QLinearAveragePool", [CODES, *PAIR, *PAIR], **WINDOW)
    expected = [last(run_onnx(pool.model, pool.feeds)[0])]
    Case("QLinearAveragePool", [last(CODES), *PAIR, *PAIR], domain=NHWC, **WINDOW).check(expected=expected)
    weight, bias = integers(np.uint8, 8, 3, 1, 1), np.int32([900, -70, 5])
    sums = (last(CODES) - 100.0) @ (weight[:, :, 0, 0] - 100.0) + bias
    inputs = [last(CODES), *PAIR, Stored(weight), *PAIR, Stored(np.float32(2)), PAIR[1], Stored(bias)]
    expected = [np.clip(np.rint(sums * 0.05 * 0.05 / 2) + 100, 0, 255).astype(np.uint8)]
    Case("QLinearConvTranspose", inputs, domain=NHWC).check(CODES.size * 3, 27, expected)


def test_sizes_pass_through_copies_between_devices():
    text = "g (float[n,6] x) => (y) { a = MemcpyFromHost(x) s = Shape(a) t = MemcpyToHost(s) y = ConstantOfShape(t) }"
    report = graphkit.analyze(parsed(text)).to_dict()
    assert report["tensors"]["y"]["shape"] == ["n", 6]
    assert at(report["totals"]["traffic_bytes"], n=2) == 2 * 48 + 2 * 16 + 16 + 48
    Case("MemcpyToHost", [IMAGE], domain="").check(expected=[IMAGE])
