"""How large models are brought down to a page."""

import subprocess
import sys

import networkx
import onnx
import pytest
from onnx import TensorProto, helper

from graphkit.views.drawing.cuts import crossings, narrow_cuts
from graphkit.views.drawing.dot import to_dot
from graphkit.views.drawing.sketching import sketch_of
from graphkit.views.framing import Framing
from tests.views.drawn import (
    MATMUL_MACS,
    arrows_in,
    block,
    boxes_in,
    chain,
    costs_of,
    counted_in,
    frames_in,
    with_skips,
)

EACH = Framing(each=True)


def titles(dot):
    return [lines[0] for lines in boxes_in(dot).values()]


def layers(count, matmuls):
    return [step for n in range(count) for step in block(f"layers.{n}", matmuls)]


def test_the_expensive_module_is_opened_first():
    dot = to_dot(costs_of(chain([*block("cheap", 10, 80), *block("dear", 90), *block("middling", 20, 70)])), EACH)
    assert set(frames_in(dot)) == {"dear"}
    assert {"cheap", "middling", "fc89 (MatMul)"} <= set(titles(dot))
    assert counted_in(dot) == 120 * MATMUL_MACS


def test_siblings_that_are_alike_stay_closed_together():
    dot = to_dot(costs_of(chain(layers(12, 20))), EACH)
    assert [title for title in titles(dot) if "t" not in title] == [f"layers.{n}" for n in range(12)]


def test_a_sibling_that_costs_far_more_is_opened_alone():
    dot = to_dot(costs_of(chain([*layers(12, 15), *block("layers.12", 60)])), EACH)
    assert set(frames_in(dot)) == {"layers.12"}


@pytest.mark.parametrize(
    ("depth", "expected"), [(1, ["layers", "head"]), (2, ["layers.0", "layers.1", "layers.2", "fc0 (MatMul)"])]
)
def test_depth(depth, expected):
    dot = to_dot(costs_of(chain([*layers(3, 4), *block("head", 1, 2)])), Framing(depth=depth, each=True))
    assert titles(dot)[: len(expected)] == expected
    assert counted_in(dot) == 13 * MATMUL_MACS


@pytest.mark.parametrize("depth", [None, 1])
def test_cheap_nodes_in_a_row_share_a_box(depth):
    steps = [("first", "MatMul"), *((f"n{n}", "Neg") for n in range(160)), ("last", "MatMul")]
    assert titles(to_dot(costs_of(chain(steps)), Framing(depth=depth))) == ["MatMul", "160 Neg", "MatMul", "t0", "t162"]


def test_a_module_that_is_called_twice_closes_no_cycle():
    shared = [[(f"/shared/Relu_{call}_{n}", "Relu") for n in range(3)] for call in range(2)]
    dot = to_dot(costs_of(chain([*shared[0], *block("a", 3), *shared[1]])), Framing(depth=1))
    assert [ends for ends in arrows_in(dot) if "a" in ends] == [("shared (1 of 2)", "a"), ("a", "shared (2 of 2)")]


@pytest.mark.parametrize("reach", [30, 10_000])
def test_ten_thousand_nodes_with_skip_edges(reach):
    costs = costs_of(with_skips(10_000, reach=reach))
    sketch = sketch_of(costs, Framing(), 150)
    assert 20 < len(sketch.boxes) <= 150 and len(sketch.arrows) < 300
    assert sum(box.weight for box in sketch.boxes) == 2000 * MATMUL_MACS
    drawn = networkx.DiGraph((arrow.source, arrow.target) for arrow in sketch.arrows)
    assert networkx.is_directed_acyclic_graph(drawn)
    assert networkx.descendants(drawn, sketch.boxes[0]) == set(sketch.boxes[1:])


def test_flat_has_every_node_and_edge_of_a_long_graph():
    model = with_skips(3000, reach=30)
    dot = to_dot(costs_of(model), Framing(flat=True))
    assert len(boxes_in(dot)) == 3002
    assert len(arrows_in(dot)) == 1 + sum(len(set(node.input) - {"w"}) for node in model.graph.node)


def test_a_model_without_modules_is_cut_between_its_residual_blocks():
    steps = []
    for n in range(200):
        steps += [*((f"fc{n}_{k}", "MatMul") for k in range(4)), (f"sum{n}", "Add", len(steps) - 1)]
    groups = [box.lines[0] for box in sketch_of(costs_of(chain(steps)), Framing(), 150).boxes if box.kind == "group"]
    assert len(groups) > 20 and all("_0 … sum" in title for title in groups)


@pytest.mark.parametrize("depth", [None, 3])
def test_a_module_with_a_thousand_nodes_of_its_own(depth):
    costs = costs_of(chain([*((f"/big/MatMul_{n}", "MatMul") for n in range(1000)), *block("head", 1)]))
    dot = to_dot(costs, Framing(depth=depth))
    assert 20 < len(boxes_in(dot)) <= 150
    assert counted_in(dot) == 1001 * MATMUL_MACS


def test_columns_go_on_where_they_left_off():
    dot = to_dot(costs_of(chain([(f"fc{n}", "MatMul") for n in range(60)])))
    assert titles(dot).count("A") == 2
    path = list(networkx.topological_sort(networkx.DiGraph(list(arrows_in(dot)))))
    assert [name for name in path if not name.isupper()] == ["t0", *(f"fc{n}" for n in range(60)), "t60"]


def test_a_cache_is_one_box_with_one_arrow():
    model = chain([step for n in range(60) for step in [(f"fc{n}", "MatMul"), (f"mix{n}", "Add")]])
    for n, node in enumerate(model.graph.node[1::2]):
        node.input.append(f"past.{n}.key")
        model.graph.input.append(helper.make_tensor_value_info(f"past.{n}.key", TensorProto.FLOAT, [1, 8]))
    dot = to_dot(costs_of(model))
    assert [lines for lines in boxes_in(dot).values() if "past" in lines[0]] == [
        ["past.*.key (60)", "also to 59 more boxes"]
    ]


def test_cuts_move_to_narrow_places():
    widths = crossings(8, [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 6), (6, 7), (2, 6)])
    assert widths == [0, 1, 1, 1, 2, 2, 2, 1]
    assert narrow_cuts(range(8), widths, 2, slack=0.25) == [0, 3]


def test_collapsing_by_module_needs_no_networkx_and_ignores_the_hash_seed(tmp_path):
    onnx.save(chain([*layers(12, 20), *block("head", 30, 9)]), tmp_path / "m.onnx")
    script = (
        "import sys, graphkit; from graphkit.views.files import render\n"
        "sys.stdout.buffer.write(render(graphkit.analyze('m.onnx').costs, '.dot').encode())\n"
        "assert 'networkx' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert done.stdout.decode() == to_dot(costs_of(tmp_path / "m.onnx"))


def test_a_large_module_with_a_small_share_stays_closed():
    model = chain([*block("backbone", 45), *block("head", 5, 60)])
    assert "head" in titles(to_dot(costs_of(model), EACH))
