"""What a drawing shows, and that Graphviz reads it."""

import re
from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto, helper

import graphkit
from graphkit.errors import UsageError
from graphkit.views.drawing.dot import to_dot
from graphkit.views.drawing.heat import COLOURS
from graphkit.views.framing import Framing
from tests.helpers import parsed, single_node
from tests.views.drawn import (
    HOSTILE_NAMES,
    arrows_in,
    block,
    boxes_in,
    chain,
    costs_of,
    frames_in,
    laid_out,
    needs_dot,
    texts_in,
    with_bodies,
)

X = "\N{MULTIPLICATION SIGN}"


def labels(dot):
    return list(boxes_in(dot).values())


def test_a_small_model_shows_each_node_with_its_cost_and_shapes_but_no_weight():
    model = parsed(
        """g (float[2,4] x) => (float[2,2] y) {
            [stored] b = Constant<value = float[6] {1, 2, 3, 4, 5, 6}>()
            [wide] h = MatMul(x, w1)
            [shift] s = Add(h, b)
            [narrow] y = MatMul(s, w2) }""",
        w1=np.ones((4, 6), np.float32),
        w2=np.ones((6, 2), np.float32),
    )
    dot = to_dot(costs_of(model))
    assert sorted(labels(dot)) == [
        ["Add", "shift"],
        ["MatMul", "narrow", "24 · 33.3%"],
        ["MatMul", "wide", "48 · 66.7%"],
        ["x"],
        ["y"],
    ]
    assert arrows_in(dot) == {
        ("x", "wide"): f"2{X}4",
        ("wide", "shift"): f"2{X}6",
        ("shift", "narrow"): f"2{X}6",
        ("narrow", "y"): f"2{X}2",
    }
    fills = dict(re.findall(r'label="MatMul\\n(\w+).*fillcolor="(#\w+)"', dot))
    assert fills == {"wide": COLOURS[-1], "narrow": COLOURS[3]}  # in bands of 10%
    assert all(colour in dot for colour in COLOURS) and "≥ 30%" in dot


def test_the_scale_darkens_in_grey_too():
    lightness = [np.dot(list(bytes.fromhex(colour[1:])), (0.2126, 0.7152, 0.0722)) for colour in COLOURS]
    assert all(lighter > darker + 10 for lighter, darker in pairwise(lightness))


@pytest.mark.parametrize(
    ("metric", "cost"),
    [("macs", "192 · 100%"), ("flops", "384 · 94.1%"), ("params", "64 · 100%"), ("memory", "96 B · 50.0%")],
)
def test_each_metric(metric, cost):
    costs = costs_of(chain([("fc", "MatMul"), ("act", "Relu")], rows=3))
    assert ["MatMul", "fc", cost] in labels(to_dot(costs, Framing(metric)))


@needs_dot
@pytest.mark.parametrize("framing", [Framing(), Framing(flat=True)])
def test_names_stay_whole(framing):
    costs = costs_of(chain([(name, "Relu") for name in [*HOSTILE_NAMES, "red\x1b[31m\nline"]]))
    assert set(texts_in(laid_out(to_dot(costs, framing)))) >= {*HOSTILE_NAMES, "red\\x1b[31m\\nline"}


@needs_dot
@pytest.mark.parametrize("name", ['<b>"x"\\', "\\N & \\G"])
def test_names_stay_whole_in_titles_and_frames(name):
    costs = costs_of(chain([*block(name, 2), *block("other", 2)]))
    costs.name = name
    texts = texts_in(laid_out(to_dot(costs)))
    assert name in texts and f"{name}: 256 MACs" in texts


@needs_dot
def test_a_very_long_name_is_wrapped_and_not_cut():
    name = "x\\" * 20_000
    costs = costs_of(chain([(name, "Relu"), (f"/{name}/a", "MatMul"), (f"/{name}/b", "MatMul"), ("end", "MatMul")]))
    assert f"Relu{name}" in "".join(texts_in(laid_out(to_dot(costs))))


def test_an_uncounted_node_is_marked_and_the_total_is_a_bound():
    dot = to_dot(costs_of(chain([("fc", "MatMul"), ("odd", "acme.Mystery")])))
    assert ["Mystery", "odd", "uncounted"] in labels(dot)
    assert "at least 64 MACs" in dot and "1 uncounted node" in dot


def test_a_closed_module_says_that_it_holds_uncounted_nodes():
    costs = costs_of(chain([*block("a", 1), *block("b", 1, 1), ("/b/odd", "acme.Mystery")]))
    assert ["b", "≥ 64 · 50.0%", "1 uncounted"] in labels(to_dot(costs, Framing(depth=1)))


def test_short_formulas_are_shown_with_the_sizes_that_shares_assume():
    dot = to_dot(costs_of(chain([("a", "MatMul"), ("b", "MatMul")], rows="batch")))
    assert ["MatMul", "a", "64*batch · ≈ 50.0%"] in labels(dot)
    assert arrows_in(dot)["a", "b"] == f"batch{X}8" and "assume batch=1" in dot


def test_a_long_formula_gives_way_to_an_estimate():
    dot = to_dot(costs_of(chain([("a", "MatMul")], rows="batch_" + "very_" * 10 + "long")))
    assert ["MatMul", "a", "≈ 64 · 100%"] in labels(dot)


@needs_dot
def test_bodies_are_clusters_and_their_trips_count():
    dot = to_dot(costs_of(with_bodies(), values={"c": True}))
    assert sorted(frames_in(dot)) == ["If else_branch (never runs)", "If then_branch", f"Loop body {X} 3"]
    assert ["MatMul", "again", "192 · 75.0%"] in labels(dot)
    assert {("x", "yes"), ("yes", "choose"), ("choose", "repeat"), ("again", "repeat")} <= set(arrows_in(dot))
    assert "again" in texts_in(laid_out(dot))


def test_shares_state_their_assumption_even_if_the_total_needs_none():
    model = with_bodies()
    other = model.graph.node[0].attribute[1].g.node[0]
    other.op_type = "MatMul"
    other.input.append("w")
    dot = to_dot(costs_of(model))
    assert ": 256 MACs" in dot and "c true half of the time" in dot
    assert ["MatMul", "yes", "64*c · ≈ 12.5%"] in labels(dot)


def test_many_parallel_branches_run_from_left_to_right():
    model = chain([(f"fc{n}", "MatMul") for n in range(40)])
    assert "rankdir=LR" not in to_dot(costs_of(model))
    for node in model.graph.node:
        node.input[0] = "t0"
    assert "rankdir=LR" in to_dot(costs_of(model))


def test_a_body_writes_its_activations_on_every_trip():
    dot = to_dot(costs_of(with_bodies(), values={"c": True}), Framing("memory"))
    costs = {lines[1]: lines[2].partition(" ·")[0] for lines in labels(dot) if len(lines) == 3}
    assert (costs["yes"], costs["again"]) == ("32 B", "96 B") and "no" not in costs


def with_shape_arithmetic():
    model = chain([(f"fc{n}", "MatMul") for n in range(101)])
    model.graph.node.extend(
        [
            helper.make_node("Shape", ["t0"], ["sizes"], name="measure"),
            helper.make_node("Max", ["sizes", "sizes"], ["same"], name="reckon"),
            helper.make_node("Reshape", ["t101", "same"], ["shaped"], name="fit"),
            helper.make_node("MatMul", ["w", "w"], ["square"], name="of_weights"),
            helper.make_node("Transpose", ["square"], ["turned"], name="turn"),
            helper.make_node("MatMul", ["shaped", "turned"], ["y"], name="last"),
        ]
    )
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 8]))
    return costs_of(model)


def test_plumbing_is_hidden_and_arrows_pass_through_it():
    dot = to_dot(with_shape_arithmetic(), Framing(flat=True))
    assert not {"Shape", "Max", "Transpose"} & {lines[0] for lines in labels(dot)}
    assert {ends for ends in arrows_in(dot) if ends[1] in ("fit", "last")} == {
        ("fc100", "fit"),
        ("fit", "last"),
        ("of_weights", "last"),
    }


def test_the_cost_of_hidden_nodes_has_a_box():
    dot = to_dot(with_shape_arithmetic(), Framing("flops"))
    assert ["constants and shape arithmetic", "2 · <0.1%"] in labels(dot)
    assert 'tooltip="constants and shape arithmetic: 2 FLOPs"' in dot


def test_a_small_module_with_a_number_for_a_name_gives_its_operators():
    steps = [(f"/{module}/{op}", op) for module in ("0", "act") for op in ("Abs", "Neg", "Exp")]
    found = labels(to_dot(costs_of(chain(steps)), Framing(depth=1)))
    assert ["0", "Abs, Neg, Exp"] in found and ["act"] in found


def test_focus_draws_one_module_between_its_tensors():
    costs = costs_of(chain([*block("a", 1), *block("b", 2), *block("c", 1)]))
    dot = to_dot(costs, Framing(focus="b"))
    assert list(arrows_in(dot)) == [
        ("t1", "/b/fc0/MatMul"),
        ("/b/fc0/MatMul", "/b/fc1/MatMul"),
        ("/b/fc1/MatMul", "t3"),
    ]
    assert "128 · 50.0% of the MACs" in dot
    with pytest.raises(UsageError, match=r"no module 'b\.fc'.*Did you mean 'b\.fc"):
        to_dot(costs, Framing(focus="b.fc"))


@needs_dot
def test_a_model_without_nodes():
    assert "x" in texts_in(laid_out(to_dot(costs_of(parsed("g (float[2] x) => (float[2] x) {}")))))


@pytest.mark.parametrize(
    ("op", "domain", "x", "w"),
    [
        ("Conv", "", (1, 4, 9, 9), (6, 2, 3, 5)),
        ("ConvTranspose", "", (1, 4, 9, 9), (4, 3, 3, 5)),
        ("ConvInteger", "", np.zeros((1, 4, 9, 9), np.uint8), np.zeros((6, 2, 3, 5), np.uint8)),
        ("FusedConv", "com.microsoft", (1, 4, 9, 9), (6, 2, 3, 5)),
        ("NhwcConv", "com.microsoft", (1, 9, 9, 4), (6, 3, 5, 2)),
        ("Conv", "com.ms.internal.nhwc", (1, 9, 9, 4), (6, 2, 3, 5)),
    ],
)
def test_a_convolution_shows_its_kernel_stride_and_groups(op, domain, x, w):
    more = {"activation": "Relu"} if op == "FusedConv" else {}
    model = single_node(op, {"x": x, "w": w}, domain=domain, strides=[2, 2], group=2, **more)
    assert f"3{X}5, stride 2, groups 2" in labels(to_dot(costs_of(model)))[0]


@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_pytorch_convolutions_show_theirs():
    torch = pytest.importorskip("torch")
    quantized = torch.ao.nn.quantized
    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 4, 3, stride=(1, 2), dilation=2),
        quantized.Quantize(0.1, 0, torch.quint8),
        quantized.Conv2d(4, 8, 5, stride=2, groups=2),
    )
    dot = to_dot(graphkit.analyze(model, (torch.zeros(1, 4, 20, 20),)).costs)
    assert f"3{X}3, stride 1{X}2, dilation 2\\n" in dot and f"5{X}5, stride 2, groups 2\\n" in dot


def test_an_arrow_shows_its_type_where_that_changes():
    model = parsed(
        """g (float[2] x) => (float16[2] y) {
            [pack] q = QuantizeLinear(x, scale)
            [unpack] d = DequantizeLinear(q, scale)
            [narrow] h = Cast<to = 10>(d)
            [negate] y = Neg(h) }""",
        scale=np.float32(0.5),
    )
    assert list(arrows_in(to_dot(costs_of(model))).values()) == ["2", "2 uint8", "2 float32", "2 float16", "2"]
