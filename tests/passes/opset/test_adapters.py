"""Changes between opsets that a schema alone does not settle. Expected values are ONNX Runtime's for the original."""

from itertools import pairwise, product

import numpy as np
import onnx
import pytest
from onnx import defs, helper

import graphkit
from graphkit.errors import Unsupported
from graphkit.passes.opset import nodes
from graphkit.passes.opset.adapters import REVIEWED_OPSET
from graphkit.passes.opset.conversion import convert_opset
from graphkit.passes.opset.draft import ADAPTERS
from tests.helpers import parsed, random, run_onnx, whole_proto

STORED = {
    "half": np.float32([1, 1, 0.5, 0.5]),
    "twice": np.float32([1, 1, 2, 2]),
    "scale": np.float32(0.1),
    "scales": np.float32([0.1, 0.2, 0.3]),
    "zeros": np.uint8([0, 0, 0]),
    "row": random(6),
    "channels": np.float64([1, 2, 3]),
    "one": np.int64(1),
    "two": np.int64([2]),
    "four": np.int64([4]),
    "axes": np.int64([2]),
    "sizes": np.int64([7, 3]),
    "tenth": np.float64(0.1),
}
BRANCHES = "c = Constant<value=bool {1}>() y = If(c) <then_branch = a () => (p) { p = Relu(x) }, else_branch = b () => "
ASYMMETRIC = 'coordinate_transformation_mode="asymmetric"'


def model_of(body, opset, shape="2,3,4,6"):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    model = parsed(
        f"g (float[{shape}] x) => (y) {{ {body} }}", opset, 8, **{k: STORED[k] for k in words & STORED.keys()}
    )
    return model


def converted(model, version):
    graph = graphkit.load(model)
    convert_opset(graph, version)
    return whole_proto(graph)


def assert_same(model, result, x):
    [expected], [found] = run_onnx(model, {"x": x}), run_onnx(result, {"x": x})
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
    result.graph.output[0].type.CopyFrom(
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(found.dtype), [None] * found.ndim)
    )
    onnx.checker.check_model(result, full_check=True)


@pytest.mark.parametrize(
    ("body", "source", "targets"),
    [
        ("y, mask = Dropout(x)", 9, [10, 13]),
        ("y, mask = Dropout(x)", 13, [11, 9]),
        ("y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0]>(x)", 7, [10, 13]),
        ("y = Affine<alpha=2.0, beta=0.5>(x)", 7, [10, 18]),
        ("y = Scale<scale=3.0>(x)", 7, [13]),
        ("y = ScaledTanh<alpha=2.0, beta=0.5>(x)", 8, [13]),
        ("y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)", 9, [13]),
        ("y = Crop<border=[2, 1, 1, 0]>(x)", 7, [10, 13]),
        ("y = Crop<border=[2, 1, 0, 0], scale=[2, 3]>(x)", 7, [13]),
        ("y = DynamicSlice(x, two, four, axes)", 9, [13]),
        ("y = ThresholdedRelu<alpha=0.5>(x)", 7, [13]),
        ("y = MeanVarianceNormalization(x)", 7, [9, 13]),
        ("y = MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)", 8, [13, 18]),
        ("y = Sum(x, row, scale)", 13, [7]),
        ("y = Mean(row, x, scale)", 13, [7]),
        (BRANCHES + "(q) { q = Neg(x) }>", 13, [10, 8]),
        ("t = Unsqueeze<axes=[1, 0]>(x) y = Squeeze<axes=[1, 0]>(t)", 11, [10]),
        ("s = Constant<value=int64[2] {8, -1}>() y = Reshape(x, s)", 13, [8, 7]),
        ("y = Shape<start=1>(x)", 15, [8]),
        ("q = QuantizeLinear<axis=0>(x, scale) y = DequantizeLinear<axis=0>(q, scale)", 13, [11, 10]),
        ("q = QuantizeLinear<output_dtype=3>(x, scale) y = DequantizeLinear(q, scale)", 21, [19, 11]),
        ("q = QuantizeLinear(x, scale) y = DequantizeLinear<output_dtype=1>(q, scale)", 23, [21]),
        (f'y = Resize<{ASYMMETRIC}, mode="linear">(x, , twice)', 18, [10, 9, 7]),
        ("y = Resize<axes=[3, 2]>(x, , , sizes)", 18, [13, 11]),
        ("s = Shape(x) y = Max(s, four, one)", 13, [11]),
        ("y = Pow(x, two)", 13, [11]),
        ("y = Trilu<upper=0>(x, one)", 14, [13, 11]),
        ("b = Greater(x, scale) y = Trilu(b)", 14, [11]),
        ("y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, dilations=[1, 1]>(x)", 12, [8, 7]),
        ("y = ReduceSum<noop_with_empty_axes=1>(x)", 13, [11]),
    ],
)
def test_results_stay_the_same(body, source, targets):
    model = model_of(body, source)
    for target in targets:
        assert_same(model, converted(model, target), random(2, 3, 4, 6))


@pytest.mark.parametrize(
    ("body", "source", "target", "reason"),
    [
        (f'[n] y = Resize<{ASYMMETRIC}, mode="linear", antialias=1>(x, , half)', 18, 10, "sets antialias"),
        (f'[n] y = Resize<{ASYMMETRIC}, mode="linear">(x, , half)', 18, 9, "may shrink"),
        ("[n] y = Max(x, row)", 13, 7, "does not broadcast"),
        (BRANCHES.replace("y =", "[n] y =") + "(q) { q = Flatten(x) }>", 13, 10, r"\[2, 3, 4, 6\] and \[2, 72\]"),
        (
            "s = SequenceConstruct(x) [n] t = Loop(one, , s) <body = b (int64 i, bool c, seq(float) u) => "
            "(bool d, seq(float) v) { d = Identity(c) v = SequenceInsert(u, x) }> y = SequenceLength(t)",
            13, 12, r"seq\(tensor\(float",
        ),
        ("[n] c = Constant<value=bfloat16 {1}>() y = Neg(x)", 13, 12, "bfloat16"),
        ("q = Cast<to=2>(x) [n] y = DequantizeLinear(q, scales, zeros)", 13, 11, "each channel"),
        ("[n] y = BatchNormalization(x, scales, scales, channels, channels)", 14, 13, "does not mix"),
        ("[n] y = BatchNormalization(x, channels, channels, scales, scales)", 15, 14, "does not mix"),
        ("d = Cast<to=11>(x) [n] y = Clip(d, tenth)", 13, 10, "rounded to float32"),
        ("[n] y = Affine(x, x)", 7, 13, "other inputs or attributes"),
        ("[n] y = GRUUnit(x, x, x, x)", 7, 13, "dropped at opset 10"),
    ],
)  # fmt: skip
def test_what_cannot_be_converted_is_named(body, source, target, reason):
    with pytest.raises(Unsupported, match=rf"\('n'\): .*{reason}"):
        converted(model_of(body, source), target)


@pytest.mark.parametrize(
    ("body", "source", "targets"),
    [
        *((f"y = {op}<axis={axis}>(x)", 11, [13, 14]) for op in ("Softmax", "Hardmax") for axis in (0, 1)),
        ("y = LogSoftmax<axis=1>(x)", 13, [11]),
        ("t = Transpose(x) s = Shape(t) y = Reshape<allowzero=1>(x, s)", 14, [13, 11]),
        ("f = Flatten(x) s = Shape(x) y = Reshape<allowzero=1>(f, s)", 14, [13, 9]),
        ("n = Size(x) u = Unsqueeze<axes=[0]>(n) y = Reshape(x, u)", 11, [14]),
        ("t = Concat<axis=1>(x, x) a, y = Split<axis=1>(t)", 13, [18]),
    ],
)
def test_empty_tensors_keep_their_shapes(body, source, targets):
    model = model_of(body, source, "a,b,c")
    for target, shape in product(targets, product((0, 2), (0, 3), (0, 4))):
        if "Size" not in body or 0 not in shape or shape[0] == 0:  # Otherwise the original fails.
            assert_same(model, converted(model, target), random(*shape))


def test_a_reshape_that_cannot_copy_a_wrong_size_stays_one_node():
    text = "s = Shape<end=2>(x) t = Concat<axis=0>(s, two, four) y = Reshape<allowzero=1>(x, t)"
    assert "Expand" not in [node.op_type for node in converted(model_of(text, 18, "a,b,8"), 11).graph.node]


def test_an_uneven_split_of_an_open_size():
    model = model_of("a, b, y = Split<axis=1, num_outputs=3>(x)", 18, "2,n")
    for size in (6, 7, 8):
        assert_same(model, converted(model, 13), random(2, size))


def test_behind_a_plugin_the_declared_type_is_used_but_not_the_shape():
    def behind_plugin(node, opset):
        text = f"g (float[N,4,5] x) => (y) <float[N,4,5] p> {{ p = acme.Thing(x) {node} }}"
        return parsed(text, opset, domains={"acme": 1})

    clipped = converted(behind_plugin("y = Clip<min=0.0>(p)", 10), 13)
    assert [node.op_type for node in clipped.graph.node] == ["Thing", "Constant", "Clip"]
    with pytest.raises(Unsupported, match=r"needs a shape.*Thing.*decompose: true"):
        converted(behind_plugin("y = Softmax<axis=1>(p)", 13), 11)


def test_the_long_name_of_the_standard_domain():
    model = model_of("t = Relu(x) y = ReduceMean<axes=[1]>(t)", 11)
    for each in (*model.graph.node, *model.opset_import):
        each.domain = "ai.onnx"
    assert_same(model, converted(model, 18), random(2, 3, 4, 6))


def test_a_function_keeps_the_mask_that_it_declares():
    text = """g (float[3] x) => (y) { y = f.Drop(x) }
        <domain: "f", opset_import: ["": 11]> Drop (i) => (o, mask) { o, mask = Dropout(i) }"""
    with pytest.raises(Unsupported, match="mask is used"):
        converted(parsed(text, 11, domains={"f": 1}), 13)


def test_the_adapters_were_reviewed_for_every_opset():
    """If this fails, read onnx's changelog for the new opset, add the adapters it needs, and raise REVIEWED_OPSET."""
    assert defs.onnx_opset_version() <= REVIEWED_OPSET


def test_no_node_crosses_a_change_that_was_not_reviewed(monkeypatch):
    monkeypatch.setattr(nodes, "REVIEWED_OPSET", 17)
    with pytest.raises(Unsupported, match="changed at opset 18"):
        converted(model_of("y = ReduceMean(x)", 13), 18)


def test_every_removed_attribute_and_changed_default_has_an_adapter():
    def defaults(schema):
        return {name: each.default_value for name, each in schema.attributes.items()}

    schemas = [each for each in defs.get_all_schemas_with_history() if not each.domain]
    changed = {
        (new.name, new.since_version)
        for old, new in pairwise(sorted(schemas, key=lambda each: (each.name, each.since_version)))
        if old.name == new.name and new.since_version > 7
        if any(defaults(new).get(name) != default for name, default in defaults(old).items())
    }
    assert len(changed) > 20
    assert changed - ADAPTERS.keys() == {("BatchNormalization", 9)}  # It lost `spatial`, which is refused unless 1.
