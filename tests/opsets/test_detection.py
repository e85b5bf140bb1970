import numpy as np
import pytest

import graphkit
from tests.helpers import random, single_node
from tests.opsets import oracles
from tests.opsets.plugin_checks import check_plugin, in_form, plugin_model, why_kept

# Inside the image, across its edges, smaller than a pixel, exactly twice the finest scale, and far too large.
BOXES = np.array(
    [
        [0, 2, 1, 9, 6],
        [1, -5, -4, 17, 15],
        [1, 3, 3, 3.5, 3.25],
        [0, 1, 2, 9, 10],
        [0, -90, -99, 180, 170],
        [1, 4, 4, 5, 9],
    ]
)
FORMS = pytest.mark.parametrize("form", [11, 13, 16, 17, 21, "dynamic", "float16"])  # ONNX Runtime lacks RoiAlign-22
SIZE = {"output_height": 2, "output_width": 3}


def check_roi_align(form, ratio, aligned, flops=None, **options):
    inputs = in_form({"x": random(2, 4, 7, 9), "boxes": BOXES}, form)
    expected = np.array([oracles.roi_align(inputs["x"], box, (2, 3), 0.5, ratio, aligned) for box in BOXES])
    attrs = SIZE | {"spatial_scale": 0.5, "sampling_ratio": ratio, "aligned": aligned, "mode": "avg"}
    check_plugin("MMCVRoiAlign", inputs, expected, 0, form, flops, domain="mmcv", **attrs, **options)


@FORMS
def test_roi_align(form):
    check_roi_align(form, 2, 1, flops=8 * 6 * 4 * 6 * 4)


@pytest.mark.parametrize("aligned", [0, 1])
def test_with_no_ratio_the_boxes_decide_the_samples(aligned):
    sides = np.maximum((BOXES[:, 3:] - BOXES[:, 1:3]) / 2, 1 - aligned)
    check_roi_align(13, 0, aligned, flops=8 * 4 * 6 * np.ceil(sides / [3, 2]).prod(1).sum(), stored=["boxes"])
    model = single_node("MMCVRoiAlign", {"x": (2, 4, 7, 9), "boxes": (6, 5)}, domain="mmcv", **SIZE)
    assert graphkit.analyze(model).status == "symbolic"


def levels(form, ratio=2, aligned=1, factor=-1.0, pool_mode=1):
    inputs = {"boxes": BOXES, "a": random(2, 4, 16, 20), "b": random(2, 4, 8, 10), "c": random(2, 4, 3, 7)}
    attrs = {"featmap_strides": [1.0, 2.0, 4.0], "finest_scale": 4, "roi_scale_factor": factor, "pool_mode": pool_mode}
    return in_form(inputs, form), SIZE | attrs | {"sampling_ratio": ratio, "aligned": aligned, "domain": "mmdeploy"}


def check_levels(form, ratio=2, aligned=1, factor=-1.0, flops=None):
    inputs, attrs = levels(form, ratio, aligned, factor)
    maps = list(inputs.values())[1:]
    expected = [oracles.multi_level_roi_align(maps, box, (2, 3), [1, 2, 4], 4, factor, ratio, aligned) for box in BOXES]
    check_plugin("MMCVMultiLevelRoiAlign", inputs, np.array(expected), 0, form, flops, **attrs)


@FORMS
def test_multi_level_roi_align(form):
    check_levels(form, flops=8 * 6 * 4 * 6 * 4)


@pytest.mark.parametrize(("ratio", "aligned", "factor"), [(0, 1, 1.3), (2, 0, 1.3), (2, 1, 0.4), (0, 0, 0.4)])
def test_boxes_are_rescaled_after_their_level_is_chosen(ratio, aligned, factor):
    check_levels(13, ratio, aligned, factor)


def test_max_mode_is_counted_and_kept():
    inputs, attrs = levels(13, pool_mode=0)
    several, _ = plugin_model("MMCVMultiLevelRoiAlign", inputs, **attrs)
    shapes = {"x": (2, 4, 7, 9), "boxes": (6, 5)}
    for model in (several, single_node("MMCVRoiAlign", shapes, domain="mmcv", mode="max", sampling_ratio=2, **SIZE)):
        assert graphkit.analyze(model).total(metric="flops") == 8 * 6 * 4 * 6 * 4
        assert "max mode" in why_kept(model)


@pytest.mark.parametrize(
    ("op", "attrs", "outputs"),
    [
        ("TRTBatchedNMS", {"domain": "mmdeploy", "keep_topk": 7}, [("float32", 7, 5), ("int32", 7)]),
        ("TRTBatchedNMS", {"domain": "mmcv", "keep_topk": 7}, [("float32", 7, 5), ("int32", 7), ("int32", 7)]),
        (
            "EfficientNMS_TRT",
            {"domain": "TRT", "max_output_boxes": 7, "plugin_version": "1"},
            [("int32", 1), ("float32", 7, 4), ("float32", 7), ("int32", 7)],
        ),
    ],
)
def test_suppression_has_shapes_and_is_kept(op, attrs, outputs):
    names = list("abcd"[: len(outputs)])
    model = single_node(op, {"boxes": ("n", 50, 1, 4), "scores": ("n", 50, 3)}, outputs=names, **attrs)
    report = graphkit.analyze(model).to_dict()
    assert (report["status"], report["totals"]["macs"]) == ("symbolic", 0)
    assert [report["tensors"][name] for name in names] == [{"dtype": t, "shape": ["n", *s]} for t, *s in outputs]
    assert "no standard operator" in why_kept(model)


def test_a_missing_attribute_is_named():
    report = graphkit.analyze(single_node("EfficientNMS_TRT", {"boxes": (1, 50, 4), "scores": (1, 50, 3)})).to_dict()
    assert "max_output_boxes" in report["uncounted"][0]["reason"]
