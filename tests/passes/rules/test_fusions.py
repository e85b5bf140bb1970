import numpy as np
import pytest

import graphkit
from tests.helpers import at, parsed, random
from tests.passes.rules.checking import checked, left, ops

NORM = {"gain": random(6, seed=1), "offset": random(6, seed=2), "mean": random(6, seed=3), "var": random(6) ** 2 + 0.1}
STORED = NORM | {
    "w": random(6, 4, 3, 3), "grouped": random(6, 2, 3, 3), "up": random(4, 3, 3, 3), "b": random(6, seed=4),
    "channels": random(6, 1, 1), "columns": random(6, seed=5), "deep": random(1, 1, 6, 1, 1), "two": np.float32(2),
    "m": random(4, 6), "mt": random(6, 4), "rows": random(3, 1), "zero": np.float32(0),
    "pads": [0, 0, 1, 2, 0, 0, 3, 0], "crop": [0, 0, -1, 0, 0, 0, 0, 0], "batch_pads": [1, 0, 0, 0, 0, 0, 0, 0],
}  # fmt: skip
BATCH_NORM = "y = BatchNormalization<epsilon=0.01>(a, gain, offset, mean, var)"


def on_images(nodes, rank=4):
    return f"g (float[N,4,8,8] x) => (float[{','.join('?' * rank)}] y) {{ {nodes} }}"


@pytest.mark.parametrize(
    "layer", ["Conv(x, w)", "Conv<group=2, pads=[1,1,1,1]>(x, grouped, b)", "ConvTranspose<group=2>(x, up, b)"]
)
@pytest.mark.parametrize(
    "after", [BATCH_NORM, "y = Mul(channels, a)", "y = Div(a, two)", "y = Add(a, channels)", "y = Sub(a, channels)"]
)
def test_a_convolution_takes_in_a_scale_and_a_shift(layer, after):
    model = parsed(on_images(f"a = {layer} {after}"), **STORED)
    result = checked(model, sizes=(2,))
    assert ops(result) == ops(model)[:1]
    assert at(graphkit.analyze(result).total(), N=3) == at(graphkit.analyze(model).total(), N=3)


@pytest.mark.parametrize(
    ("after", "rank"),
    [("Mul(a, columns)", 4), ("Add(a, columns)", 4), ("Mul(a, deep)", 5), ("Div(two, a)", 4), ("Div(a, zero)", 4)],
)
def test_what_is_no_finite_scale_of_the_channels_stays(after, rank):
    assert left(on_images(f"a = Conv(x, w) y = {after}", rank), **STORED) == f"Conv {after[:3]}"


def test_a_batch_norm_in_training_stays():
    norm = "y, new_mean, new_var = BatchNormalization<training_mode=1>(a, gain, offset, mean, var)"
    assert left(on_images(f"a = Conv(x, w) {norm}"), **STORED) == "Conv BatchNormalization"


@pytest.mark.parametrize(("factor", "kept"), [(3, "Conv"), (60_000, "Conv Mul"), (1e-6, "Conv Mul")])
def test_float16_weights_neither_overflow_nor_vanish(factor, kept):
    text = "g (float16[1,4,8,8] x) => (float16[1,6,6,6] y) { s = Mul(x, small) a = Conv(s, w) y = Mul(a, factor) }"
    stored = {"w": STORED["w"].astype(np.float16), "small": np.float16(1e-3), "factor": np.float16(factor)}
    assert left(text, **stored) == f"Mul {kept}"


@pytest.mark.parametrize(("max_bytes", "kept"), [(1 << 20, ["Conv", "Conv"]), (100, ["Conv", "Mul", "Conv"])])
def test_shared_weights_are_copied_only_within_max_bytes(max_bytes, kept):
    text = """g (float[1,4,8,8] x, float[1,4,8,8] x2) => (float[1,6,6,6] y, float[1,6,6,6] z) {
        a = Conv(x, w) y = Mul(a, channels) z = Conv(x2, w) }"""
    assert ops(checked(parsed(text, **STORED), max_bytes=max_bytes)) == kept


@pytest.mark.parametrize(
    ("nodes", "kept"),
    [
        ("p = Pad(x, pads) y = Conv<pads=[1,0,0,1], strides=[2,1]>(p, w)", "Conv"),
        ('p = Pad(x, pads, zero) y = Conv<auto_pad="VALID">(p, w)', "Conv"),
        ('p = Pad(x, pads) y = Conv<auto_pad="SAME_UPPER">(p, w)', "Pad Conv"),
        ("p = Pad(x, pads, two) y = Conv(p, w)", "Pad Conv"),
        ('p = Pad<mode="reflect">(x, pads) y = Conv(p, w)', "Pad Conv"),
        ("p = Pad(x, crop) y = Conv(p, w)", "Pad Conv"),
        ("p = Pad(x, batch_pads) y = Conv(p, w)", "Pad Conv"),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[4,4]>(p)", "Pad MaxPool"),
    ],
)
def test_pad(nodes, kept):
    assert left(on_images(nodes), **STORED) == kept


@pytest.mark.parametrize(("value", "kept"), [(0.0, "Conv"), (1.0, "Pad Conv")])
def test_pad_with_attributes(value, kept):
    nodes = f"p = Pad<pads=[0,0,1,1,0,0,1,1], value={value}>(x) y = Conv(p, w)"
    assert left(on_images(nodes), opset=9, **STORED) == kept


@pytest.mark.parametrize(
    ("shape", "nodes", "kept"),
    [
        ("N,4", "a = MatMul(x, m) y = Add(b, a)", "Gemm"),
        ("3,4", "a = MatMul(x, m) y = Add(a, rows)", "Gemm"),
        ("1,4", "a = MatMul(x, m) y = Add(a, rows)", "MatMul Add"),
        ("N,2,4", "a = MatMul(x, m) y = Add(a, b)", "MatMul Add"),
        ("4", "a = MatMul(x, m) y = Add(a, b)", "MatMul Add"),
        ("4,N", "t = Transpose(x) a = MatMul(t, m) y = Add(a, b)", "Gemm"),
        ("N,4", f"c = MatMul(x, m) a = Add(c, b) {BATCH_NORM}", "Gemm"),
        ("N,4", f"a = Gemm<alpha=0.5, beta=3.0, transB=1>(x, mt, b) {BATCH_NORM}", "Gemm"),
        ("N,4", "a = Gemm<beta=3.0>(x, m) y = Add(a, b)", "Gemm"),
        ("N,2,4", "a = MatMul(x, m) y = Div(a, columns)", "MatMul"),
        ("N,2,4", "a = MatMul(x, m) c = Add(a, b) y = Mul(c, columns)", "MatMul Add"),
        ("N,3,4", "a = MatMul(x, m) c = Add(a, b) y = Mul(c, rows)", "MatMul Add Mul"),
        ("N,3,4", "a = MatMul(x, m) c = Add(a, rows) y = Mul(c, columns)", "MatMul Add Mul"),
    ],
)
def test_linear_layers(shape, nodes, kept):
    sizes = ",".join("?" for _ in shape.split(","))
    assert left(f"g (float[{shape}] x) => (float[{sizes}] y) {{ {nodes} }}", **STORED) == kept


def test_integers_get_no_gemm():
    text = "g (int32[2,4] x) => (int32[2,3] y) { a = MatMul(x, m) y = Add(a, b) }"
    assert left(text, m=np.ones((4, 3), np.int32), b=np.arange(3, dtype=np.int32)) == "MatMul Add"


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ("kernel_shape=[3,3]", "AveragePool"),
        ("kernel_shape=[3,3], pads=[1,0,0,1], count_include_pad=1", "AveragePool"),
        ("kernel_shape=[3,3], pads=[1,0,0,1]", "Pad AveragePool"),
        ("kernel_shape=[2,2], strides=[2,2], ceil_mode=1", "Pad AveragePool"),
        ("kernel_shape=[1,1]", "Pad AveragePool"),
    ],
)
def test_pad_before_an_average(settings, kept, opset):
    text = f"g (float[N,2,5,5] x) => (float[N,2,?,?] y) {{ p = Pad(x, pads) y = AveragePool<{settings}>(p) }}"
    assert left(text, opset=opset, pads=np.int64([0, 0, 1, 1, 0, 0, 1, 1])) == kept


@pytest.mark.parametrize(("factor", "kept"), [(0.5, "MatMul"), (2e-5, "MatMul Mul")])
def test_no_channel_of_float16_weights_vanishes(factor, kept):
    text = "g (float16[2,4] x) => (float16[2,2] y) { p = MatMul(x, w) y = Mul(p, s) }"
    assert left(text, w=np.full((4, 2), 1e-3, np.float16), s=np.float16([1, factor])) == kept
