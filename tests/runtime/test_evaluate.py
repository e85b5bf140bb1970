import ml_dtypes
import numpy as np
import pytest

import graphkit
from graphkit.runtime.evaluate import Evaluator, stream_tensors
from tests.helpers import parsed, random, run_onnx

TYPES = [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]


def evaluated(model, feeds, **options):
    with Evaluator(graphkit.load(model), **options) as evaluator:
        return evaluator.run(feeds)


@pytest.mark.parametrize(("kind", "dtype"), TYPES)
def test_every_node_rounds_as_numpy_does(kind, dtype):
    x, w = random(3, 50).astype(dtype), random(50).astype(dtype)
    body = "a = Mul(x, w) t = Transpose(a) u = Transpose(t) b = Add(u, x) c = Identity(b) y = Div(c, w)"
    model = parsed(f"g ({kind}[N,50] x) => ({kind}[N,50] y, x) {{ {body} }}", w=w)
    tensors = evaluated(model, {"x": x}, watch=["a"]).tensors
    for name, expected in {"y": (x * w + x) / w, "a": x * w, "x": x}.items():
        assert tensors[name].dtype == dtype
        np.testing.assert_array_equal(tensors[name], expected)


SQUARE_AND_BACK = "s = Mul(x, x) r = Sqrt(s)"


@pytest.mark.parametrize(
    "text",
    [
        f"{{ {SQUARE_AND_BACK} y = Abs(r) }}",
        f"{{ y = If(yes) <then_branch = a () => (r) {{ {SQUARE_AND_BACK} }}, else_branch = b () => (q) {{ q = Neg(x) }}> }}",  # noqa: E501
        f"{{ y = Loop(two, yes, x) <body = b (i, c, v) => (c, r) {{ {SQUARE_AND_BACK} }}> }}",
        f'{{ y = f.F(x) }} <domain: "f", opset_import: ["": 18]> F (x) => (r) {{ {SQUARE_AND_BACK} }}',
    ],
    ids=["plain", "If", "Loop", "function"],
)
def test_overflow_gives_inf(text):
    text = text.replace("(i, c, v)", "(int64 i, bool c, float16[2] v)")
    model = parsed(f"g (float16[2] x) => (float16[2] y) {text}", domains={"f": 1}, yes=True, two=2)
    assert evaluated(model, {"x": np.float16([300, 3])}).tensors["y"].tolist() == [np.inf, 3]


@pytest.mark.parametrize(("kind", "number"), [("float16", 10), ("bfloat16", 16)])
def test_generators(kind, number):
    body = f"s = Shape(x) e = EyeLike<dtype={number}>(x) c = ConstantOfShape(s) h = CastLike(c, x) y = Sum(e, h, x)"
    found = evaluated(parsed(f"g ({kind}[2,2] x) => (y) {{ {body} }}", 22), {"x": np.ones((2, 2), np.float32)})
    assert found.tensors["y"].astype(float).tolist() == [[2, 1], [1, 2]]


@pytest.mark.parametrize("opset", [11, 18])
def test_statistics_reach_into_bodies(opset):
    branches = "then_branch = a () => (p) { p = Add(v, v) }, else_branch = b () => (q) { q = Neg(v) }"
    loop = f"body = l (int64 i, bool c, float[2] v) => (bool c, float[2] w) {{ w = If(yes) <{branches}> }}"
    text = f"g (float[2] x, int64 n) => (y, z) {{ y = Loop(n, yes, x) <{loop}> z = Log(x) }}"
    graph = graphkit.load(parsed(text, opset, yes=True))
    with Evaluator(graph, statistics=["p", "q", "x", "z"], follows_bodies=True) as evaluator:
        found = evaluator.run({"x": np.float32([1, -3]), "n": np.array(3)})
        idle = evaluator.run({"x": np.float32([1, -3]), "n": np.array(0)})
    assert found.statistics == {"p": (24, True), "x": (3, True), "z": (0, False)}
    assert [title for title, ran in found.bodies.items() if not ran] == ["the else_branch of If node 'w'"]
    assert "p" not in idle.statistics and not any(idle.bodies.values())


def test_streaming_gives_what_one_run_does():
    body = "v = Neg(w) a = MatMul(x, v) s = SplitToSequence(a) b = Relu(a) c = ConcatFromSequence<axis=0>(s)"
    model = parsed(f"g (float[N,4] x) => (a, b, y) {{ {body} y = Sum(b, c, x) }}", w=random(4, 4))
    feeds = {"x": random(3, 4)}
    found = list(stream_tensors(graphkit.load(model), feeds, ["y", "b", "a"], stage_bytes=1))
    assert [name for name, _ in found] == ["a", "b", "y"]
    for (_, data), expected in zip(found, run_onnx(model, feeds), strict=True):
        np.testing.assert_array_equal(data, expected)
