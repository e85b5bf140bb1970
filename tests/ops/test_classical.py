"""ai.onnx.ml."""

import pytest

from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import parsed, random, rewritten, run_onnx, single_node
from tests.ops.oracle import agrees_with_runtime, report_of

ML = "ai.onnx.ml"
TREE = {
    "nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "n_targets": 1,
    "target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [1.0, 2.0],
}  # fmt: skip
SVM = {
    "classlabels_ints": [0, 1, 2, 3], "vectors_per_class": [1] * 4, "support_vectors": [0.5] * 8,
    "coefficients": [1.0] * 12, "rho": [0.0] * 6, "kernel_type": "RBF", "kernel_params": [1.0, 0.0, 3.0],
}  # fmt: skip


def ml_node(op, **attrs):
    return single_node(op, {"x": [5, 2]}, outputs=["l", "y"] if "Classifier" in op else ["y"], domain=ML, **attrs)


@pytest.mark.parametrize(
    ("op", "attrs", "macs"),
    [
        ("LinearRegressor", {"coefficients": [1.0] * 6, "targets": 3}, 30),
        (
            "LinearClassifier",
            {"coefficients": [1.0] * 6, "intercepts": [0.0] * 3, "classlabels_strings": list("abc")},
            30,
        ),
        ("LinearClassifier", {"coefficients": [1.0] * 2, "intercepts": [0.0], "classlabels_ints": [0, 1]}, 10),
        ("SVMClassifier", SVM, 100),
        ("SVMClassifier", SVM | {"prob_a": [1.0] * 6, "prob_b": [1.0] * 6}, 100),
        ("Scaler", {"scale": [1.0, 2.0], "offset": [0.0, 1.0]}, 0),
        ("OneHotEncoder", {"cats_int64s": [0, 1, 2]}, 0),
        ("FeatureVectorizer", {"inputdimensions": [3]}, 0),
    ],
)
def test_shapes_and_macs(op, attrs, macs):
    model = ml_node(op, **attrs)
    assert agrees_with_runtime(model)
    assert (report_of(model)["status"], report_of(model)["totals"]["macs"]) == ("exact", macs)


def test_trees_have_shapes_and_say_why_they_are_uncounted():
    model = ml_node("TreeEnsembleRegressor", **TREE)
    assert agrees_with_runtime(model)
    assert "decision trees" in report_of(model)["uncounted"][0]["reason"]


def test_a_classifier_with_maps_for_scores_round_trips():
    text = """g (float[N,2] x) => (int64[N] label, seq(map(int64, float)) y) {
        label, p = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.0,1.0],
            classlabels_ints=[0,1]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(p) }"""
    model, feeds = parsed(text, domains={ML: 1}), {"x": random(3, 2)}
    written, _ = rewritten(model, InferShapes(), AnnotateCosts())
    assert written.graph.output == model.graph.output
    assert run_onnx(written, feeds)[1] == run_onnx(model, feeds)[1]
    assert report_of(model, inputs=feeds)["totals"]["macs"] == 12
