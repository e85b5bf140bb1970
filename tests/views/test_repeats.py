"""Equal modules are shown once, in pictures and in tables, and modules that differ never are."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.analysis.cost.repeats import Repeats
from graphkit.cli import app
from graphkit.views.drawing.dot import to_dot
from graphkit.views.framing import Framing
from graphkit.views.series import TIMES, series_name
from graphkit.views.text.rows import Selection
from graphkit.views.text.summary import Breakdown
from tests.helpers import parsed
from tests.views.drawn import (
    MATMUL_MACS,
    block,
    boxes_in,
    chain,
    costs_of,
    counted_in,
    crossed_titles,
    frames_in,
    needs_dot,
)

ROWS, WIDTH = 4, 8
PLAIN = {"hidden": 16, "act": "Relu", "skip": "x"}


def layer_macs(hidden=16):
    return ROWS * (3 * WIDTH * WIDTH + 2 * ROWS * WIDTH + 2 * WIDTH * hidden)


def transformer(changes, name="layers.{}", *, shares_mask=False, shares_scale=False):
    """A layer for each entry of `changes`, which says how it differs from the plain one."""
    lines, weights = [], {}
    for n, change in enumerate(changes):
        options, at = PLAIN | change, f"/{name.format(n)}"
        shapes = dict.fromkeys("qkv", (WIDTH, WIDTH)) | {"up": (WIDTH, options["hidden"])}
        shapes |= {"down": (options["hidden"], WIDTH), "scale": (WIDTH,)}
        weights |= {f"w{key}{n}": np.ones(shape, np.float32) for key, shape in shapes.items()}
        if shares_mask and n == 0:
            lines.append(f'["{at}/attn/Neg"] bias = Neg(mask)')
        lines += [
            f'["{at}/norm/Mul"] n{n} = Mul(x{n}, wscale{0 if shares_scale else n})',
            *(f'["{at}/attn/{key}/MatMul"] {key}{n} = MatMul(n{n}, w{key}{n})' for key in "qkv"),
            f'["{at}/attn/Transpose"] t{n} = Transpose(k{n})',
            f'["{at}/attn/MatMul"] s{n} = MatMul(q{n}, t{n})',
            f'["{at}/attn/Add"] m{n} = Add(s{n}, {"bias" if shares_mask else "mask"})',
            f'["{at}/attn/MatMul_1"] a{n} = MatMul(m{n}, v{n})',
            f'["{at}/Add"] r{n} = Add(a{n}, {options["skip"]}{n})',
            f'["{at}/mlp/up/MatMul"] u{n} = MatMul(r{n}, wup{n})',
            f'["{at}/mlp/act/Act"] g{n} = {options["act"]}(u{n})',
            f'["{at}/mlp/down/MatMul"] d{n} = MatMul(g{n}, wdown{n})',
            f'["{at}/Add_1"] x{n + 1} = Add(d{n}, r{n})',
        ]
    header = f"g (float[{ROWS},{WIDTH}] x0, float[{ROWS},{ROWS}] mask) => (float[{ROWS},{WIDTH}] x{len(changes)})"
    return parsed(f"{header} {{ {' '.join(lines)} }}", **weights)


def runs_in(model):
    return [(run.modules[0], run.period, run.times) for run in Repeats(costs_of(model)).runs("layers")]


def rows_in(costs, **selection):
    return {row.name.text: row for row in Breakdown(costs).rows("module", Selection("module", **selection))}


@pytest.mark.parametrize("change", [{"hidden": 17}, {"act": "Neg"}, {"skip": "n"}])
def test_a_layer_with_another_shape_operator_or_wiring_ends_a_run(change):
    model = transformer([{}, {}, {}, change, {}, {}])
    assert runs_in(model) == [("layers.0", 1, 3), ("layers.4", 1, 2)]
    dot = to_dot(costs_of(model))
    assert {f"layers.0-2 {TIMES}3", f"layers.4-5 {TIMES}2"} <= set(frames_in(dot))
    assert counted_in(dot) == 5 * layer_macs() + layer_macs(change.get("hidden", 16))


@pytest.mark.parametrize(
    ("sources", "frames"),
    [
        ("0123", [f"b.0-3 {TIMES}4"]),
        ("0000", [f"b.0-3 {TIMES}4, side by side"]),
        ("0111", [f"b.0-1 {TIMES}2", f"b.2-3 {TIMES}2, side by side"]),
    ],
)
def test_a_frame_tells_a_chain_from_branches(sources, frames):
    lines = (
        f'["/b.{n}/MatMul"] m{n} = MatMul(x{source}, w) ["/b.{n}/Relu"] x{n + 1} = Relu(m{n})'
        for n, source in enumerate(sources)
    )
    model = parsed(
        f"g (float[1,8] x0) => (float[1,8] y) {{ {' '.join(lines)} y = Sum(x1, x2, x3, x4) }}",
        w=np.ones((8, 8), np.float32),
    )
    assert [name for name in frames_in(to_dot(costs_of(model))) if TIMES in name] == frames


def test_a_view_between_layers_repeats_with_them():
    steps = [step for n in range(3) for step in [(f"/Flatten_{n}", "Flatten"), *block(f"b.{n}", 2)]]
    dot = to_dot(costs_of(chain(steps)))
    assert frames_in(dot) == [f"b.0-2 {TIMES}3"] and counted_in(dot) == 6 * MATMUL_MACS


def test_layers_that_alternate_repeat_in_pairs():
    model = transformer([{}, {"hidden": 32}] * 3)
    assert runs_in(model) == [("layers.0", 2, 3)]
    assert frames_in(to_dot(costs_of(model)))[:2] == [f"layers.0-5 {TIMES}3", "layers.0,2,4"]
    rows = rows_in(costs_of(model), depth=2)
    assert rows[f"layers.0,2,4 {TIMES}3"].group.macs == 3 * layer_macs()
    assert rows[f"layers.1,3,5 {TIMES}3"].group.macs == 3 * layer_macs(32)


@pytest.mark.parametrize("name", ["h.{}", "encoder_layer_{}", "model.layers.{}"])
def test_thirteen_layers_are_one_frame_with_the_cost_of_one_and_of_all(name):
    costs = costs_of(transformer([{}] * 13, name))
    dot = to_dot(costs)
    assert frames_in(dot)[0] == f"{name.format('0-12')} {TIMES}13" and len(boxes_in(dot)) <= 16
    assert (layer_macs(), counted_in(dot)) == (2048, 13 * 2048)
    assert "2.05 k each, all 13: 26.6 k · 100%" in dot and f"13 {TIMES} 512 · 25.0%" in dot
    assert f"{TIMES}13" not in to_dot(costs, Framing(each=True)) + to_dot(costs, Framing(flat=True))


def test_a_mask_that_the_first_layer_prepares_belongs_to_no_layer():
    costs, alone = costs_of(transformer([{}] * 9, shares_mask=True)), costs_of(transformer([{}]))
    rows = rows_in(costs, depth=2)
    assert rows[f"layers.0-8 {TIMES}9"].group.flops == 9 * alone.totals["flops"]
    assert rows["layers.(shared)"].group.flops == ROWS * ROWS
    dot = to_dot(costs, Framing("flops"))
    assert f"layers.0-8 {TIMES}9" in frames_in(dot) and counted_in(dot) == 9 * alone.totals["flops"] + ROWS * ROWS


def test_a_weight_that_is_stored_once_sets_a_layer_apart_only_in_a_picture_of_parameters():
    costs = costs_of(transformer([{}] * 4, shares_scale=True))
    assert rows_in(costs, depth=2)[f"layers.0-3 {TIMES}4"].group.params == 4 * WIDTH * (3 * WIDTH + 32) + WIDTH
    assert f"layers.0-3 {TIMES}4" in frames_in(to_dot(costs))
    assert f"layers.1-3 {TIMES}3" in frames_in(to_dot(costs, Framing("params")))


def test_counted_metrics_tell_layers_apart_and_measured_time_does_not():
    costs = costs_of(transformer([{}] * 3))
    paths = [f"/layers.{n}/mlp/up/MatMul" for n in range(3)]
    timed = costs.with_metrics(per_node={"seconds": dict(zip(paths, (0.001, 0.002, 0.006), strict=True))})
    dot = to_dot(timed, Framing("time"))
    assert "3.00 ms each, all 3: 9.00 ms" in dot and "measured time" in dot
    assert "341 kFLOP/s" in dot  # 3 * 2 * 512 FLOPs in 9 ms
    pruned = costs.with_metrics(per_node={"nonzero_macs": {paths[0]: 5}})
    assert [run.modules for run in Repeats(pruned).runs("layers")] == [("layers.1", "layers.2")]


def test_tables_collapse_and_data_stays_whole(tmp_path):
    onnx.save(transformer([{}] * 8), path := tmp_path / "m.onnx")

    def cost(*options):
        return CliRunner().invoke(app, ["cost", str(path), "--by", "module", *options]).stdout

    assert re.search(rf"layers\.0-7 {TIMES}8 +16\.4 k .* 2\.05 k +100%", cost())
    assert re.search(r"mlp +8\.19 k .* 50\.0%", cost())
    assert f"layers.0-7 {TIMES}8" in cost("--format", "markdown")
    assert r"layers.0-7 $\times$8" in cost("--format", "latex")
    for options in (["--each", "--depth", "2"], ["--format", "csv"], ["--format", "json"]):
        assert "layers.7" in cost(*options) and "0-7" not in cost(*options)
    assert "layers.7.mlp" in [record["module"] for record in graphkit.analyze(path).records()]


def test_a_pytorch_module_with_a_spare_parameter_differs():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()) for _ in range(4)))
    model[3].spare = torch.nn.Parameter(torch.zeros(7))
    rows = rows_in(graphkit.analyze(model, (torch.zeros(1, 4),)).costs, depth=1)
    assert {name: row.group.params for name, row in rows.items()} == {f"0-2 {TIMES}3": 60, "3": 27}


def test_names_of_series():
    assert series_name(["a.9.fc", "a.10.fc"]) == "a.9-10.fc"
    assert series_name([f"a.{n}" for n in range(0, 12, 2)]) == "a.0,2,…,10"
    assert series_name(["a.b1_1", "a.b2_2"]) == "a.b1_1,b2_2"


@needs_dot
@pytest.mark.parametrize("framing", [Framing(), Framing(each=True), Framing(depth=3), Framing(focus="layers.1")])
@pytest.mark.parametrize("changes", [[{}] * 13, [{}, {"hidden": 32}] * 2, [{"hidden": n + 1} for n in range(7)]])
def test_no_arrow_crosses_a_title(changes, framing):
    dot = to_dot(costs_of(transformer(changes, shares_mask=True)), framing)
    assert frames_in(dot) and crossed_titles(layout_of(dot)) == []


@needs_dot
def test_a_crossed_title_is_noticed():
    assert crossed_titles(layout_of('digraph { subgraph cluster_0 { label="a long title"; b } a -> b }'))


def layout_of(dot):
    return subprocess.run(["dot", "-Tjson"], input=dot.encode(), capture_output=True, check=True).stdout


def test_a_saved_report_with_scalars_collapses_too(tmp_path):
    layer = '["/h.{0}/Mul"] m{0} = Mul(x{0}, k{0}) ["/h.{0}/MatMul"] x{1} = MatMul(m{0}, w{0})'
    stored = {f"k{n}": np.float32(2) for n in range(3)} | {f"w{n}": np.ones((8, 8), np.float32) for n in range(3)}
    model = parsed(f"g (float[4,8] x0) => (x3) {{ {' '.join(layer.format(n, n + 1) for n in range(3))} }}", **stored)
    graphkit.save(graphkit.analyze(model), tmp_path / "report.json")
    result = CliRunner().invoke(app, ["cost", str(tmp_path / "report.json"), "--by", "module"])
    assert result.exit_code == 0 and f"{TIMES}3" in result.output
