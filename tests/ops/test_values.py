"""What constant folding computes must be what ONNX Runtime computes."""

from random import Random

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkit
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unknown
from graphkit.ops.values import compute
from tests.helpers import at, parsed, random, run_onnx, single_node
from tests.ops import test_shape_properties as makers
from tests.ops.oracle import zeros_for

TRIALS = 30
IMAGE = random(2, 4, 5, 6)
SIGNED = np.array([[7, -7, 7], [-7, 0, 2**40 + 1]])
DIVISORS = np.array([2, 2, -3])
HALVES = np.array([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.7], np.float32)
PER_CHANNEL = [np.abs(random(4, seed=seed)) for seed in range(4)]
NONE = np.array([], np.float32)
LSTM = [random(3, 2, 4), random(1, 8, 4), random(1, 8, 2), random(1, 16)]

CASES = [
    ("Div", 18, [SIGNED, DIVISORS], {}),
    ("Mod", 18, [SIGNED, DIVISORS], {}),
    ("Mod", 18, [HALVES, np.float32(-2)], {"fmod": 1}),
    ("Pow", 18, [np.abs(HALVES), np.int64(3)], {}),
    ("Pow", 18, [DIVISORS, np.float32(2)], {}),
    ("Add", 18, [np.array([200], np.uint8), np.array([100], np.uint8)], {}),
    ("Round", 18, [HALVES], {}),
    ("Sign", 18, [HALVES], {}),
    ("Max", 18, [HALVES, np.float32("inf")], {}),
    ("Mean", 18, [HALVES, HALVES[::-1], HALVES], {}),
    ("Cast", 18, [HALVES], {"to": TensorProto.INT64}),
    ("Cast", 18, [HALVES], {"to": TensorProto.BOOL}),
    ("Cast", 18, [SIGNED], {"to": TensorProto.UINT8}),
    ("Cast", 18, [HALVES * 1e5], {"to": TensorProto.FLOAT16}),
    ("Clip", 7, [HALVES], {"min": -1.0}),
    ("Clip", 18, [HALVES, np.float32(1), np.float32(-1)], {}),
    ("Range", 18, [np.float32(0.1), np.float32(1), np.float32(0.1)], {}),
    ("Range", 18, [np.int32(9), np.int32(-1), np.int32(-4)], {}),
    ("Gather", 18, [SIGNED, np.array([[-1], [0]])], {"axis": -1}),
    ("GatherElements", 18, [SIGNED, np.array([[-1, 0]])], {"axis": 1}),
    ("Pad", 7, [IMAGE], {"pads": [0, 0, 1, -2, 0, 0, 2, 1], "value": 1.5}),
    ("Pad", 18, [IMAGE, np.array([0, 0, 2, 1, 0, 0, 1, 3])], {"mode": "reflect"}),
    ("ReduceMean", 11, [IMAGE], {"axes": [-1, 1], "keepdims": 0}),
    ("ReduceMean", 18, [SIGNED[:, :2].astype(np.int32)], {}),
    ("ReduceSum", 18, [SIGNED, np.array([], np.int64)], {"noop_with_empty_axes": 1}),
    ("ReduceL2", 13, [IMAGE], {"axes": [2]}),
    ("ArgMax", 13, [SIGNED], {"axis": 1, "select_last_index": 1}),
    ("CumSum", 14, [SIGNED, np.int64(-1)], {"exclusive": 1, "reverse": 1}),
    ("NonZero", 13, [SIGNED], {}),
    ("OneHot", 11, [np.array([0, -1, 5]), np.int64(3), HALVES[:2]], {"axis": 0}),
    ("ScatterElements", 18, [SIGNED, np.array([[-1, 0]]), SIGNED[:1, :2] * 3], {"axis": 1}),
    ("GatherND", 18, [IMAGE, np.array([[1, -1], [0, 2]])], {}),
    ("Relu", 18, [np.append(HALVES, np.float32("inf")).astype(np.float16)], {}),
    ("Trilu", 14, [IMAGE, np.int64(-1)], {"upper": 0}),
    ("DepthToSpace", 13, [IMAGE], {"blocksize": 2, "mode": "CRD"}),
    ("PRelu", 16, [IMAGE, random(4, 1, 1)], {}),
    ("Gemm", 13, [random(3, 2), random(4, 3), random(4)], {"transA": 1, "transB": 1, "alpha": 2.0, "beta": 0.5}),
    ("InstanceNormalization", 18, [IMAGE, *PER_CHANNEL[:2]], {}),
    ("LpNormalization", 18, [IMAGE], {"p": 1}),
    ("LRN", 13, [IMAGE], {"size": 3, "alpha": 1.0}),
    ("GlobalMaxPool", 13, [IMAGE[0]], {}),
    ("QuantizeLinear", 13, [HALVES * 100, np.float32(1), np.int8(3)], {}),
    *[("BatchNormalization", opset, [IMAGE, *PER_CHANNEL], {"momentum": 0.9}) for opset in (7, 9, 15)],
    *[(op, opset, [IMAGE], {}) for op in ("Softmax", "LogSoftmax", "Hardmax") for opset in (11, 13)],
    ("Div", 18, [SIGNED, np.array([1, 1, -1])], {}),
    ("Resize", 10, [IMAGE, np.array([1, 1, 1.5, 2], np.float32)], {}),
    ("Resize", 13, [IMAGE, NONE, NONE, np.array([2, 4, 3, 17])], {"coordinate_transformation_mode": "asymmetric"}),
    ("Resize", 13, [IMAGE, NONE, np.array([1, 1, 2, 0.5], np.float32)], {"mode": "linear"}),
    ("LSTM", 14, LSTM, {"hidden_size": 2}),
]
DECLINED = [
    ("LSTM", 14, [*LSTM, np.array([3, 1], np.int32)], {"hidden_size": 2}),
    ("LSTM", 14, LSTM, {"hidden_size": 2, "clip": 0.1}),
    ("Resize", 13, [np.float32([[0, 1]]), NONE, np.float32([1, 1.3])], {"mode": "linear"}),
    ("QuantizeLinear", 13, [np.array([-3.4e38], np.float32), np.float32(1), np.int8(-128)], {}),
    ("Cast", 18, [HALVES * 1e10], {"to": TensorProto.INT32}),
    ("Max", 18, [HALVES, np.float32("nan")], {}),
    ("Pow", 18, [DIVISORS, np.int64(41)], {}),
    ("ReduceProd", 18, [np.full(3, 2000, np.int32)], {}),
    ("ScatterND", 18, [HALVES, np.array([[1], [1]]), HALVES[:2]], {}),
    ("Cast", 18, [HALVES], {"to": TensorProto.STRING}),
    ("Cast", 18, [np.array([True, False])], {"to": TensorProto.STRING}),
    ("Pow", 18, [DIVISORS, np.int64(-1)], {}),
    ("Pad", 18, [IMAGE, np.array([0, 0, -2, 1, 0, 0, 1, -3])], {"mode": "edge"}),
    ("MeanVarianceNormalization", 13, [np.ones_like(IMAGE)], {}),
    ("DFT", 17, [np.arange(100, dtype=np.float32).reshape(1, 10, 10, 1)], {}),
    ("GridSample", 20, [IMAGE, random(2, 3, 3, 2)], {"mode": "cubic", "padding_mode": "border", "align_corners": 1}),
    ("Unique", 11, [np.array([3, 1, 3, 2], np.float32)], {"sorted": 0}),
    ("Upsample", 9, [IMAGE, np.array([1, 1, 1.5, 2], np.float32)], {"mode": "linear"}),
    ("Resize", 10, [IMAGE, np.array([1, 1, 1.5, 0.6], np.float32)], {"mode": "linear"}),
    ("Resize", 10, [IMAGE, np.array([1, 1, 1.5, 0.6], np.float32)], {}),
]


def stored_node(op, opset, arrays, attrs):
    inputs = {f"x{index}": data for index, data in enumerate(arrays)}
    return single_node(op, inputs, inputs, opset=opset, **attrs)


def is_computed_as_by_runtime(model):
    """False if graphkit declines."""
    (wanted,) = run_onnx(model, {})
    graph = graphkit.load(model)
    infer(graph)
    (node,) = graph.nodes
    try:
        (found,) = compute(node, [value.tensor.array() if value else None for value in node.inputs])
    except Unknown:
        return False
    assert (found.shape, found.dtype.kind in "OU" or found.dtype) == (
        wanted.shape,
        wanted.dtype == object or wanted.dtype,
    )
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=str(node.attrs))
    else:
        np.testing.assert_array_equal(found, wanted)
    return True


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def test_values_are_the_runtimes(case):
    assert is_computed_as_by_runtime(stored_node(*case))


@pytest.mark.parametrize("case", DECLINED, ids=lambda case: f"{case[0]}-{case[1]}")
def test_what_runtimes_may_differ_on_is_left_alone(case):
    assert not is_computed_as_by_runtime(stored_node(*case))


@pytest.mark.parametrize(("loops", "is_computed"), [(False, True), (True, False)])
def test_a_function_is_computed_unless_it_has_a_loop(loops, is_computed):
    loop = """n = Constant <value_int = 3> () b = Loop(n, , a)
        <body = body (int64 i, bool c, float[7] h) => (bool on, float[7] next) { on = Identity(c) next = Add(h, h) }>"""
    text = f"""g () => (float[7] y) {{ y = local.Doubled(x) }}
        <domain: "local", opset_import: ["": 18]> Doubled (a) => (b) {{ {loop if loops else "b = Add(a, a)"} }}"""
    assert is_computed_as_by_runtime(parsed(text, domains={"local": 1}, x=HALVES)) == is_computed


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2", "CumSum", "MatMul"])
@pytest.mark.parametrize("dtype", [TensorProto.BFLOAT16, TensorProto.FLOAT16])
def test_16_bit_floats_do_not_accumulate_in_16_bits(op, dtype):
    data = (0.5 + 0.01 * random(4096, 2)).astype(helper.tensor_dtype_to_np_dtype(dtype))
    exact = data.astype(np.float64)
    other = {"CumSum": np.int64(0), "MatMul": data}.get(op, np.array([0]))
    arrays = [data.T if op == "MatMul" else data, other]
    graph = graphkit.load(stored_node(op, 18, arrays, {}))
    infer(graph)
    expected = {
        "ReduceMean": exact.mean(0), "ReduceL2": np.linalg.norm(exact, axis=0), "CumSum": exact.cumsum(0),
        "MatMul": exact.T @ exact,
    }.get(op, exact.sum(0))  # fmt: skip
    (found,) = compute(graph.nodes[0], arrays)
    np.testing.assert_allclose(found.astype(np.float64).squeeze(), expected, rtol=1e-2)


def test_masked_attention_scores_are_left_alone():
    inputs = dict.fromkeys("qkv", IMAGE)
    model = single_node("Attention", inputs, inputs, ["y", "", "", "scores"], 23, is_causal=1, qk_matmul_output_mode=2)
    graph = graphkit.load(model)
    infer(graph)
    with pytest.raises(Unknown, match="different results"):
        compute(next(iter(graph.nodes)), [IMAGE] * 3)


@pytest.mark.parametrize("make", ["conv", "conv_transpose", "pool", "slice_", "resize", "reshape", "broadcasting"])
def test_random_nodes_are_the_runtimes_or_left_alone(make):
    rng, computed = Random(make), 0
    for _ in range(TRIALS):
        model = getattr(makers, make)(rng)
        weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        del model.graph.initializer[:]
        for name, data in (zeros_for(model) | weights).items():
            filled = np.asarray(random(*data.shape) > 0 if data.dtype == bool else random(*data.shape))
            model.graph.initializer.append(
                numpy_helper.from_array(data if data.any() or data.dtype == np.int64 else filled, name)
            )
        del model.graph.input[:]
        try:
            run_onnx(model, {})
        except Exception:  # the runtime refuses this node
            continue
        computed += is_computed_as_by_runtime(model)
    assert computed


@pytest.mark.parametrize(
    "steps",
    [
        "a = Sub(n, five) k = Div(a, two)",
        "a = Sub(n, five) k = Mod(a, two)",
        "a = Sub(five, n) k = Abs(a)",
        "f = Cast<to=1>(n) a = Mul(f, third) b = Ceil(a) k = Cast<to=7>(b)",
        "a = Less(n, five) k = Where(a, two, n)",
        "a = Equal(n, five) k = Cast<to=7>(a)",
        "k = Clip(n, two, five)",
        "a = Sub(n, five) k = Sign(a)",
        "a = Sub(n, five) f = Cast<to=1>(a) b = Mul(f, half) r = Round(b) k = Cast<to=7>(r)",
        "a = Sub(n, five) f = Cast<to=1>(a) b = Relu(f) k = Cast<to=7>(b)",
        "f = Cast<to=1>(n) a = Mul(f, half) b = Clip(a, third, three) k = Cast<to=7>(b)",
        "f = Cast<to=1>(n) a = Mod<fmod=1>(f, three) b = Pow(a, three) k = Cast<to=7>(b)",
        "f = Cast<to=1>(n) a = Less(f, three) b = Where(a, three, f) k = Cast<to=7>(b)",
        "a = Add(n, pair) f = Cast<to=1>(a) b = ReduceMin<keepdims=0>(f) k = Cast<to=7>(b)",
        "a = Add(n, pair) b = Mul(a, a) c = ScatterElements(a, pair, b) k = GatherND(c, first)",
    ],
)
def test_arithmetic_on_open_sizes_gives_exact_formulas(steps):
    stored = {"five": np.int64(5), "two": np.int64(2), "third": np.float32(1 / 3), "low": np.int64(-9)}
    stored |= {"half": np.float32(0.5), "three": np.float32(3), "pair": np.array([1, 0]), "first": np.array([0])}
    model = parsed(
        f"g (float[N] x) => (y) {{ n = Size(x) {steps} one = Constant<value_int=1>() y = Range(low, k, one) }}",
        **stored,
    )
    (formula,) = graphkit.analyze(model).to_dict()["tensors"]["y"]["shape"]
    for size in range(1, 12):
        assert at(formula, N=size) == len(run_onnx(model, {"x": random(size)})[0])
