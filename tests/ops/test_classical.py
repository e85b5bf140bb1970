"""ai.onnx.ml."""

import numpy as np
import pytest
from onnx import numpy_helper

from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import at, parsed, random, rewritten, run_onnx, single_node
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


def test_a_tree_whose_paths_are_equally_long_is_exact():
    model = ml_node("TreeEnsembleRegressor", **TREE)
    assert agrees_with_runtime(model)
    assert (report_of(model)["status"], report_of(model)["totals"]["flops"]) == ("exact", 5)


def lopsided_trees(op):
    """Two equal trees: x0 <= 0 ends at once; else x1 > 0 does; else x0 < 1 decides. A leaf's weight is its depth."""
    if op == "TreeEnsemble":
        model = ml_node(
            op, n_targets=1, tree_roots=[0, 3], nodes_featureids=[0, 1, 0] * 2,
            nodes_modes=numpy_helper.from_array(np.uint8([0, 3, 1] * 2)),
            nodes_splits=numpy_helper.from_array(np.float32([0, 0, 1] * 2)),
            nodes_truenodeids=[0, 1, 2] * 2, nodes_trueleafs=[1] * 6,
            nodes_falsenodeids=[1, 2, 2, 4, 5, 2], nodes_falseleafs=[0, 0, 1] * 2,
            leaf_targetids=[0] * 3, leaf_weights=numpy_helper.from_array(np.float32([1, 2, 3])),
        )  # fmt: skip
        model.opset_import[1].version = 5
        return model
    kind = "class" if "Classifier" in op else "target"
    leaves = {"treeids": [0] * 4 + [1] * 4, "nodeids": [1, 3, 5, 6] * 2, "ids": [0] * 8, "weights": [1.0, 2, 3, 3] * 2}
    return ml_node(
        op, nodes_treeids=[0] * 7 + [1] * 7, nodes_nodeids=[*range(7)] * 2, nodes_featureids=[0, 0, 1, 0, 0, 0, 0] * 2,
        nodes_modes=["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "BRANCH_LT", "LEAF", "LEAF"] * 2,
        nodes_values=[0.0, 0, 0, 0, 1, 0, 0] * 2, nodes_truenodeids=[1, 0, 3, 0, 5, 0, 0] * 2,
        nodes_falsenodeids=[2, 0, 4, 0, 6, 0, 0] * 2, **{f"{kind}_{name}": each for name, each in leaves.items()},
        **({"classlabels_int64s": [0, 1, 2]} if kind == "class" else {"n_targets": 1}),
    )  # fmt: skip


@pytest.mark.parametrize("op", ["TreeEnsemble", "TreeEnsembleRegressor", "TreeEnsembleClassifier"])
def test_trees_take_a_bounded_number_of_comparisons(op):
    model, feeds = lopsided_trees(op), {"x": np.float32([[-1, 0], [2, 1], [0.5, -1], [3, -1], [np.nan, 1]])}
    report = report_of(model)
    ((name, symbol),) = report["symbols"].items()
    assert report["status"] == "symbolic" and report["totals"]["macs"] == 0
    assert [at(report["totals"]["flops"], **{name: symbol[end]}) for end in ("min", "max")] == [5 * 2 * 1, 5 * 2 * 3]
    observed = report_of(model, inputs=feeds)
    assert (observed["status"], observed["totals"]["flops"]) == ("exact", run_onnx(model, feeds)[-1][:, 0].sum())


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
