"""The heat map, the memory chart, the arena, and the metrics that options add."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from graphkit.analysis.cost.timing import KernelTime, Timing
from graphkit.errors import GraphkitWarning
from graphkit.views.drawing.heat import COLOURS
from graphkit.views.framing import Framing
from graphkit.views.html import layout
from graphkit.views.series import TIMES
from tests.helpers import parsed
from tests.views.drawn import HOSTILE_NAMES, block, chain, costs_of, needs_dot, with_bodies
from tests.views.html.reading import boxes, cell, column, focused, names, numbers, set_sizes, text, texts, total


def layers(count, rows=1):
    return costs_of(chain([step for n in range(count) for step in block(f"layer{n}", 2, 1)], rows))


@needs_dot
def test_the_heat_map_opens_and_follows_the_metric_and_sizes(browse):
    page = browse(layers(3, "batch"))
    assert boxes(page) == ["layer0: 128", "layer1: 128", "layer2: 128"]
    page.locator(".box").last.press("Enter")
    assert texts(page, "#trail button") == ["chain", "layer2"] and focused(page) == "heat-map"

    def fills():
        return page.locator(".box").evaluate_all("boxes => boxes.map((box) => box.style.getPropertyValue('--fill'))")

    assert fills() == [COLOURS[-1], COLOURS[-1], ""]
    page.select_option("#metric", "flops")
    set_sizes(page, batch=5)
    assert boxes(page) == ["fc0: 640", "fc1: 640", "act0: 40"] and fills()[-1] == COLOURS[0]
    assert texts(page, "#heat-map .label title") == ["float32 5×8"] * 4  # noqa: RUF001
    page.locator(".box").nth(1).click()
    page.click(".box")
    assert "/layer2/fc1/MatMul" in text(page, "#details")


@needs_dot
def test_equal_modules_are_one_box_of_the_heat_map(browse):
    steps = [step for n in range(6) for step in block(f"layers.{n}", 1 + n % 2, 1)]
    page = browse(costs_of(chain([*steps, ("/head/MatMul", "MatMul")], "batch")), address="#size.batch=2")
    assert boxes(page) == [f"layers.0-5 {TIMES}3: {9 * 128:,}, {3 * 128} each", "head: 128"]
    page.locator(".box").first.click()
    assert texts(page, "#trail button") == ["chain", "layers", "layers.0"]


@needs_dot
def test_the_heat_map_has_bodies_and_keeps_names_as_text(browse):
    assert {"repeat/body/again (MatMul): 192", "choose (If): 0"} <= set(boxes(browse(costs_of(with_bodies()))))
    without_modules = [name for name in HOSTILE_NAMES if "/" not in name]
    page = browse(costs_of(chain([(name, "MatMul") for name in without_modules])))
    assert texts(page, ".box text:first-of-type") == [f"{name} (MatMul)" for name in without_modules]


@needs_dot
def test_a_box_says_what_it_computes_and_holds_its_words(browse):
    model = parsed(
        f"""g (float[1,4,9,9] x) => (float y) {{
            ["/0/Conv"] c = Conv<strides = [2, 2], group = 2>(x, w)
            ["/1/Abs"] a = Abs(c) ["/1/Neg"] n = Neg(a) ["/1/Exp"] e = Exp(n)
            ["/g/Relu"] r = Relu(e) ["/g/Neg"] s = Neg(r) ["/h/Relu"] t = Relu(s) ["/h/Neg"] u = Neg(t)
            ["/{"W" * 30}/Relu"] y = Relu(u) }}""",
        w=np.ones((4, 2, 3, 3), np.float32),
    )
    page = browse(costs_of(model))
    assert {f"3{TIMES}3, stride 2, groups 2", "Abs, Neg, Exp"} <= set(texts(page, ".box text"))
    words, outline = (page.locator(".box").last.locator(part).bounding_box() for part in ("text", "rect"))
    assert words["width"] < outline["width"]


def test_the_page_works_without_graphviz(browse, monkeypatch):
    monkeypatch.setenv("PATH", "")
    page = browse(layers(2))
    assert "Graphviz was not installed" in text(page, "#heat-map-hint")
    cell(page, "layer1").click()
    assert names(page) == ["fc0/MatMul", "fc1/MatMul", "act0/Relu"]


@needs_dot
def test_a_slow_layout_costs_only_the_heat_maps(browse, monkeypatch):
    monkeypatch.setattr(layout, "_SECONDS", 0)
    with pytest.warns(GraphkitWarning, match="no heat maps"):
        page = browse(layers(2))
    assert "did not lay them out" in text(page, "#heat-map-hint") and len(names(page)) == 6


def test_the_memory_chart_names_the_node_at_a_spike(browse):
    steps = [f"t{n + 1} = Neg(t{n})" for n in range(1500)]
    steps[701] = "[spike] wide = Expand(t701, shape) t702 = ReduceSum<keepdims = 0>(wide)"
    model = parsed(f"g (float t0) => (float t1500) {{ {' '.join(steps)} }}", shape=np.array([245_759]))
    page = browse(costs_of(model), width=400)
    page.locator("#memory").scroll_into_view_if_needed()
    dot, chart = page.locator("#memory .peak").bounding_box(), page.locator("#memory").bounding_box()
    for miss in (-2, 0, 2):
        page.mouse.move(dot["x"] + dot["width"] / 2 + miss, dot["y"] + 50)
        assert text(page, "#memory-hint") == "983 kB (983,040 bytes) at spike"
    for label in page.locator("#memory text, #peak").all():
        box = label.bounding_box()
        assert chart["x"] <= box["x"] and box["x"] + box["width"] <= chart["x"] + chart["width"]
    page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + 50)
    assert text(page, '#rows [aria-current="true"] .name') == "spike"


def test_the_memory_chart_shades_only_where_the_open_module_works(browse):
    model = chain([(f"/{module}/MatMul_{n}", "MatMul") for n, module in enumerate("abbab")])
    model.graph.node[1].input[1] = "copy"
    model.graph.node.insert(0, onnx.helper.make_node("Identity", ["w"], ["copy"], name="/b/Identity"))
    page = browse(costs_of(model), Framing(focus="b"))
    is_shaded = """(band) => {
        const { x, width } = document.querySelector("#memory .area").getBBox();
        return [0, 1, 2, 3, 4, 5].map((step) => band.isPointInFill({ x: x + ((step + 0.5) * width) / 6, y: 20 }));
    }"""
    assert page.locator("#memory .band").evaluate(is_shaded) == [False, False, True, True, False, True]


def test_the_arena_names_its_fullest_node(browse):
    model = parsed(
        """g (float[1,4] x) => (float[1,16] z) { [first] y = MatMul(x, u) [second] z = MatMul(y, v) }""",
        u=np.ones((4, 8), np.float32),
        v=np.ones((8, 16), np.float32),
    )
    page = browse(costs_of(model, memory_plan=True))
    assert text(page, "#fullest").endswith(f"with {4 * (8 + 16)} bytes, at second")
    outlines = [page.get_attribute(f"#arena .{each}", "d").count("M") for each in ("buffers", "fullest")]
    assert outlines == [3, 2]
    page.locator("#arena").press("Home")
    assert text(page, "#arena-hint") == f"{4 * (4 + 8)} B in 2 buffers at first"


def test_measured_time_shows_rates_kernels_and_what_is_on_no_node(browse):
    costs = costs_of(chain(block("a", 1, 1)))
    kernel = KernelTime("FusedMatMul", 0.003, tuple(node.path for node in costs.nodes))
    timing = Timing(0.004, (0.003, 0.005), 9, 2, 1, "CPU", "1.0", False, 0.00075, 0.00025, (kernel,))
    costs = replace(costs.with_metrics({"seconds": 0.004}, {"seconds": [0.002, 0.001]}), timing=timing)
    page = browse(costs, Framing("time"))
    assert text(page, 'th[data-column="seconds"]') == "Time (measured)" and "median of 9 runs" in text(
        page, "#measured"
    )
    assert (column(page, "seconds"), column(page, "rate")) == (["2.00 ms", "1.00 ms"], ["64.0 k", "8.00 k"])
    assert [each for each in texts(page, "#overhead td") if each] == ["(layout, unplaced)", "1.00 ms", "25.0%"]
    assert cell(page, "(layout, unplaced)").is_visible()
    page.click("#rows tr")
    assert "KernelFusedMatMulShared witha.act0/Relu" in text(page, "#details")


def test_any_metric_of_the_table_can_be_chosen(browse):
    added = {"backward_macs": [64, 128], "saved_bytes": [32, None], "nonzero_macs": [10, 20]}
    page = browse(costs_of(chain(block("a", 2))).with_metrics({"training_peak_bytes": 5000}, added))
    page.select_option("#metric", label="Backward MACs")
    assert numbers(page, "backward_macs") == [128, 64] and numbers(page, "nonzero_macs") == [20, 10]
    page.select_option("#metric", "saved_bytes")
    assert text(page, "#open-cost").endswith("≥ 32 bytes") and total(page, "training_peak_bytes") == 5000
