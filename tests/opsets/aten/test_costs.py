"""The aten pack against arithmetic, and against the ONNX operators whose formulas it shares."""

from itertools import product
from math import ceil, floor

import numpy as np
import pytest

import graphkit
from tests.helpers import single_node

torch = pytest.importorskip("torch")
nn, F, aten = torch.nn, torch.nn.functional, torch.ops.aten

from tests.formats.torch.models import Calling  # noqa: E402


def costed(function, *shapes, **options):
    args = tuple(torch.rand(shape) if isinstance(shape, list) else shape for shape in shapes)
    report = graphkit.analyze(function if isinstance(function, nn.Module) else Calling(function), args, **options)
    assert not report.unsupported_ops()
    return report.total(), report.total(metric="flops")


GROUPS = torch.tensor([2, 6], dtype=torch.int32)
MACS = {
    "conv1d unbatched": (nn.Conv1d(2, 3, 3), [[2, 10]], 144),
    "conv1d": (nn.Conv1d(2, 3, 3), [[1, 2, 10]], 144),
    "conv2d same": (nn.Conv2d(4, 6, 3, padding="same", groups=2), [[1, 4, 5, 5]], 150 * 2 * 9),
    "conv3d": (nn.Conv3d(1, 2, 2), [[1, 1, 3, 3, 3]], 16 * 8),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, 2, groups=2), [[1, 4, 5, 5]], 2700),
    "broadcast matmul": (torch.matmul, [[2, 3], [4, 3, 5]], 120),
    "matrix by vector": (torch.matmul, [[20, 10], [10]], 200),
    "dot": (torch.dot, [[10], [10]], 10),
    "addmm": (torch.addmm, [[4], [2, 3], [3, 4]], 24),
    "addbmm": (torch.addbmm, [[2, 4], [5, 2, 3], [5, 3, 4]], 120),
    "baddbmm": (torch.baddbmm, [[1], [5, 2, 3], [5, 3, 4]], 120),
    "einsum": (lambda a, b: torch.einsum("...ij,...jk->...ik", a, b), [[1, 3, 4], [2, 4, 5]], 120),
    "tensordot": (torch.tensordot, [[2, 3, 4], [3, 4, 5]], 120),
    "multi_dot": (lambda *each: torch.linalg.multi_dot(each), [[2, 3], [3, 4], [4, 5]], 24 + 40),
    "vecdot": (lambda a, b: torch.linalg.vecdot(a, b, dim=0), [[3, 1], [3, 4]], 12),
    "bilinear": (nn.Bilinear(3, 4, 5), [[2, 3], [2, 4]], 10 * 12 + 10 * 4),
    "grouped": (lambda a, b: aten._grouped_mm(a, b, GROUPS), [[6, 8], [2, 8, 4]], 6 * 8 * 4),
    "lstm": (nn.LSTM(10, 20), [[5, 3, 10]], 36000),
    "gru": (nn.GRU(10, 20, bidirectional=True, batch_first=True), [[3, 5, 10]], 54000),
    "stacked rnn": (nn.RNN(10, 20, 2, nonlinearity="relu"), [[5, 10]], 5 * 20 * (30 + 40)),
    "projected lstm": (nn.LSTM(10, 20, proj_size=4), [[5, 3, 10]], 15 * (80 * 14 + 80)),
    "lstm cell": (nn.LSTMCell(10, 20), [[3, 10]], 7200),
    "attention": (F.scaled_dot_product_attention, [[1, 2, 8, 4]] * 3, 1024),
    "unbatched attention": (F.scaled_dot_product_attention, [[3, 4], [5, 4], [5, 6]], 150),
    "cpu flash attention": (aten._scaled_dot_product_flash_attention_for_cpu, [[1, 2, 8, 4]] * 3, 1024),
    "grouped queries": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, enable_gqa=True),
        [[1, 4, 3, 8], [1, 2, 5, 8]],
        4 * 15 * 16,
    ),
    "cross attention": (nn.MultiheadAttention(8, 2), [[3, 1, 8], [5, 1, 8], [5, 1, 8]], 16 * 64 + 15 * 16),
}


@pytest.mark.parametrize(("function", "shapes", "macs"), MACS.values(), ids=MACS)
def test_macs(function, shapes, macs):
    assert costed(function, *shapes)[0] == macs


@pytest.mark.parametrize("name", ["transposed", "einsum", "attention", "cross attention", "gru", "conv2d same"])
def test_a_decomposition_has_the_same_macs(name):
    function, shapes, macs = MACS[name]
    model = function if isinstance(function, nn.Module) else Calling(function)
    report = graphkit.analyze(torch.export.export(model, tuple(map(torch.rand, shapes))).run_decompositions())
    assert (report.status, report.total()) == ("exact", macs)


@pytest.mark.parametrize("backend", ["MATH", "FLASH_ATTENTION"])
@pytest.mark.parametrize("training", [True, False])
def test_an_encoder_layer_in_any_mode(training, backend):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).train(training)
    with torch.no_grad(), nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        assert costed(layer, [2, 5, 8])[0] == 10 * (4 * 64 + 2 * 128) + 2 * 25 * 16


@pytest.mark.filterwarnings("ignore:flex_attention")
def test_flex_attention():
    from torch.nn.attention.flex_attention import flex_attention

    assert costed(flex_attention, *[[1, 2, 8, 4]] * 3)[0] == 1024


def test_a_packed_sequence_counts_only_its_real_steps():
    packed = nn.utils.rnn.pack_padded_sequence(torch.rand(5, 3, 10), [5, 2, 1])
    assert costed(nn.LSTM(10, 20), packed)[0] == 8 * 2400


FLOPS = {
    "linear": (nn.Linear(4, 3), [[1, 4]], 27),
    "unary": (lambda x: x.sqrt().log2().reciprocal(), [[2, 3]], 18),
    "max of two": (torch.max, [[2, 1], [3]], 6),
    "max along": (lambda x: x.max(1), [[2, 3]], 6),
    "free": (lambda x: (x.clone().copy_(x).permute(1, 0).reshape(-1).half(), int(x[0, 0])), [[2, 3]], 0),
    "where": (lambda x: torch.where(x > 0, 1, x), [[2, 3]], 12),
    "softmax": (nn.Softmax(1), [[2, 3]], 30),
    "layer norm": (nn.LayerNorm(3), [[2, 3]], 42),
    "rms norm": (nn.RMSNorm(3), [[2, 3]], 24),
    "batch norm": (nn.BatchNorm1d(3).eval(), [[2, 3]], 12),
    "batch norm in training": (nn.BatchNorm1d(3), [[2, 3]], 42 + 1),
    "instance norm": (nn.InstanceNorm1d(2), [[1, 2, 3]], 42),
    "dropout": (nn.Dropout().eval(), [[2, 3]], 0),
    "max pool": (nn.MaxPool2d(3, 2), [[1, 2, 7, 7]], 18 * 9),
    "global pool": (nn.AdaptiveAvgPool2d(1), [[1, 2, 7, 7]], 98),
    "grid sample": (lambda x, grid: F.grid_sample(x, grid, align_corners=True), [[1, 2, 4, 4], [1, 3, 3, 2]], 18 * 8),
    "index_add": (lambda x, y: x.index_add(0, torch.tensor([1]), y), [[2, 3], [1, 3]], 3),
    "fft": (torch.fft.fft, [[3, 8]], 3 * 5 * 8 * 3),
    "real fft": (torch.fft.rfft2, [[4, 8]], 5 * 5 * 4 * 2 + 4 * 5 * 8 * 3),
    "stft": (lambda x, w: torch.stft(x, 8, 4, window=w, center=False, return_complex=True), [[2, 16], [8]], 6 * 128),
    "diff": (lambda x: x.diff(2), [[2, 5]], 8 + 6),
}


@pytest.mark.parametrize(("function", "shapes", "flops"), FLOPS.values(), ids=FLOPS)
def test_flops(function, shapes, flops):
    assert costed(function, *shapes)[1] == flops


@pytest.mark.parametrize(("size", "windows"), list(product([5, 6, 13], [2, 4, 7])))
def test_adaptive_pooling_counts_its_windows(size, windows):
    covered = sum(ceil((i + 1) * size / windows) - floor(i * size / windows) for i in range(windows))
    assert costed(nn.AdaptiveMaxPool1d(windows), [1, 3, size]) == (0, 3 * covered)


@pytest.mark.parametrize("options", [{"size": 4}, {"scale_factor": 1.5}, {"scale_factor": 0.5}])
@pytest.mark.parametrize(
    ("mode", "axes", "per_sample"),
    [
        ("nearest", 2, 0),
        ("nearest-exact", 1, 0),
        ("linear", 1, 4),
        ("bilinear", 2, 8),
        ("bicubic", 2, 32),
        ("trilinear", 3, 16),
    ],
)
def test_interpolation(mode, axes, per_sample, options):
    x = torch.rand(1, 2, *[7] * axes)
    outputs = F.interpolate(x, mode=mode, **options).numel()
    assert costed(lambda x: F.interpolate(x, mode=mode, **options), x) == (0, outputs * per_sample)


@pytest.mark.parametrize(
    ("module", "weight"),
    [
        (nn.ReLU(), 1), (nn.ReLU6(), 2), (nn.ReLU6(inplace=True), 2), (Calling(F.relu6), 2), (nn.LeakyReLU(), 3),
        (nn.PReLU(), 4), (nn.ELU(), 4), (nn.Sigmoid(), 4), (nn.Hardsigmoid(), 4), (nn.Tanh(), 5), (nn.Hardswish(), 5),
        (nn.GELU(), 9), (nn.GELU("tanh"), 9), (nn.SiLU(), 1), (nn.Hardtanh(), 1), (nn.Mish(), 1), (nn.LogSigmoid(), 1),
    ],
)  # fmt: skip
def test_activations(module, weight):
    assert costed(module, [2, 3]) == (0, 6)
    assert costed(module, [2, 3], activation_costs="weighted") == (0, 6 * weight)


def onnx_costs(op, inputs, **options):
    report = graphkit.analyze(single_node(op, inputs, **options))
    return report.total(), report.total(metric="flops")


def test_an_lstm_and_attention_cost_what_they_do_in_onnx():
    weights = {"x": [5, 3, 10], "w": [1, 80, 10], "r": [1, 80, 20], "b": [1, 160]}
    assert costed(nn.LSTM(10, 20), [5, 3, 10]) == onnx_costs("LSTM", weights, hidden_size=20)
    causal = costed(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), [1, 2, 8, 4])
    assert causal == onnx_costs("Attention", {name: [1, 2, 8, 4] for name in "qkv"}, opset=23, is_causal=1)


def test_torchvision_operators():
    ops = pytest.importorskip("torchvision").ops
    x, boxes = torch.rand(1, 2, 9, 9), torch.tensor([[0, 1, 1, 7, 4.0]])
    assert costed(lambda: ops.roi_align(x, boxes, 2, sampling_ratio=2)) == (0, 8 * 4 * 8)
    assert costed(lambda: ops.roi_align(x, boxes, 2)) == (0, 8 * 3 * 2 * 8)
    onnx_inputs = {"x": [1, 2, 9, 9], "boxes": np.array(boxes)}
    assert costed(lambda: ops.roi_pool(x, boxes, 2)) == (0, 2 * 7 * 4)
    assert onnx_costs("MaxRoiPool", onnx_inputs, stored=["boxes"], pooled_shape=[2, 2]) == (0, 2 * 7 * 4)
    macs, taps = 3 * 49 * 18, 49 * 18
    assert costed(ops.DeformConv2d(2, 3, 3), x, [1, 18, 7, 7]) == (macs, 2 * macs + 8 * taps + 3 * 49)
    assert costed(ops.DeformConv2d(2, 3, 3, bias=False), x, [1, 18, 7, 7]) == (macs, 2 * macs + 8 * taps)


@pytest.mark.filterwarnings("ignore:(?s).*deprecated")
def test_quantized_layers_have_the_macs_of_float_ones():
    from torch.ao.nn import quantized
    from torch.ao.nn.intrinsic.quantized import ConvReLU2d

    layers = ConvReLU2d(3, 4, 3), nn.Flatten(), quantized.Linear(16, 5), quantized.DeQuantize()
    model = nn.Sequential(quantized.Quantize(0.1, 0, torch.quint8), *layers, quantized.dynamic.Linear(5, 2))
    assert costed(model, [1, 3, 4, 4])[0] == 16 * 27 + 80 + 10


def test_the_pack_knows_what_torch_tags_as_pointwise_or_reducing():
    from graphkit.ops.aten import rule_for

    names = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
    }
    public = (name for name in names if not name.startswith("_") and "backward" not in name)
    tags = {torch.Tag.pointwise, torch.Tag.reduction}
    missing = [name for name in public if rule_for(name) is None]
    packets = (getattr(aten, name) for name in missing)
    assert [str(p) for p in packets if any(tags & set(getattr(p, each).tags) for each in p.overloads())] == []
