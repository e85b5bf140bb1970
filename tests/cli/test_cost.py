import csv
import io
import json
import subprocess
import sys

import onnx
import pytest
from rich.cells import cell_len

from tests.cli.costed import AWKWARD_NAMES, awkward, cells, flowed, invoke, two_layers, with_bodies, with_unknown
from tests.helpers import at, parsed, random


@pytest.fixture
def cost(tmp_path):
    return lambda *arguments, **options: invoke(tmp_path, "cost", *arguments, **options)


def records(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_totals_are_rounded_and_exact(cost):
    result = cost(two_layers(batch=1000, hidden=333))
    assert cells(result.stdout, "MACs") == ["MACs", "2.33 M", f"{1000 * 333 * 7:,}"]
    assert cells(result.stdout, "Weights") == ["Weights", "9.34 kB", f"{4 * (333 * 7 + 3):,}"]
    assert (result.exit_code, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout


def test_rows_are_ordered_by_share(cost):
    text = cost(two_layers(), "--by", "op").stdout
    assert text.index("MatMul") < text.index("Gemm") < text.index("Sigmoid")
    assert cells(text, "Gemm")[:5] == ["Gemm", "1", "48", "102", "27"]
    assert cells(text, "Gemm")[5].startswith("42.9% █")


def test_top_sums_the_rest(cost):
    text = cost(two_layers(), "--by", "node", "--top", 1).stdout
    assert "/enc/fc/MatMul" in text and "/head/Gemm" not in text
    assert cells(text, "(2 more)")[1:4] == ["48", "118", "27"]


def test_depth_cuts_the_module_tree(cost):
    shallow, deep = (cost(two_layers(), "--depth", depth).stdout for depth in (1, 2))
    assert cells(shallow, "enc")[1:3] == ["64", "144"]
    assert "enc.fc" not in shallow
    assert "\n  enc.fc " in deep


def test_module_rows_add_up_with_the_work_outside_their_children(cost):
    text = """g (float[2,4] x) => (float[2,1] y) {
        ["/enc/fc/MatMul"] a = MatMul(x, u)  ["/enc/MatMul"] b = MatMul(a, v)  ["/MatMul"] y = MatMul(b, w) }"""
    model = parsed(text, u=random(4, 5), v=random(5, 3), w=random(3, 1))
    printed = cost(model, "--by", "module").stdout
    rows = {name: cells(printed, name)[1] for name in ("enc ", "enc.fc", "(itself)", "(in no module)")}
    assert rows == {"enc ": "70", "enc.fc": "40", "(itself)": "30", "(in no module)": "6"}
    assert "(itself)" not in cost(model, "--depth", 1).stdout
    assert "(in no module)" not in cost(two_layers(), "--by", "module").stdout


def test_formulas_come_with_their_symbols_and_a_way_to_numbers(cost):
    text = cost(two_layers("N")).stdout
    assert cells(text, "MACs")[1:] == ["≈56", "56*N"]
    assert "estimates, for N=1" in text and "axis 0 of the input 'x'" in text and "--dim N=1" in text
    assert "≈" not in cost(two_layers("N"), "--dim", "N=3").stdout


def test_a_condition_is_advised_as_a_value_and_both_branches_count(cost):
    text = cost(with_bodies(), "--by", "node").stdout
    assert "--value cached=true" in text
    assert cells(text, "choose/else_branch/fc")[2] == "≈16"


def test_a_cache_and_a_forced_size_are_reported(cost):
    text = "g (float[3,D] past, float[1,4] x) => (float[4,4] present) { present = Concat<axis=0>(past, x) }"
    printed = cost(parsed(text)).stdout
    assert cells(printed, "State")[1] == "64 B"
    assert "D=4" in printed


def test_an_incomplete_count_says_at_least_and_why_once(cost):
    result = cost(with_unknown(), "--by", "op")
    assert cells(result.stdout, "MACs")[1] == "at least 24"
    assert cells(result.stdout, "Mix")[2:4] == ["?", "?"]
    assert cells(result.stdout, "MatMul")[2] == "≥24"
    assert flowed(result.stdout).count("is not a known operator") == 1
    assert "1 Mix, 1 MatMul, from 'mix' on" in flowed(result.stdout)
    assert result.exit_code == 0
    assert cost(with_unknown(), "--strict").exit_code == 3


def test_json_and_csv_keep_warnings_off_standard_output(cost):
    as_json, as_csv = (cost(with_unknown(), "--format", name) for name in ("json", "csv"))
    assert json.loads(as_json.stdout)["status"] == "incomplete"
    assert [(row["node"], row["macs"]) for row in records(as_csv)][::2] == [
        ("mix", ""),
        ("spoiled", ""),
        ("fine", "24"),
    ]
    assert "'mix'" in as_json.stderr and "'mix'" in as_csv.stderr


@pytest.mark.parametrize("by", ["op", "node"])
def test_csv_rows_add_up_exactly(cost, by):
    rows = records(cost(two_layers("N"), "--format", "csv", "--by", by))
    assert sum(at(row["macs"], N=5) for row in rows) == 5 * 56


def test_csv_by_module_starts_with_the_whole(cost):
    rows = records(cost(two_layers(), "--format", "csv", "--depth", 1))
    assert [(row["module"], row["macs"]) for row in rows] == [("", "112"), ("enc", "64"), ("head", "48")]


@pytest.mark.parametrize("charset", ["utf-8", "ascii"])
@pytest.mark.parametrize("by", ["module", "node"])
@pytest.mark.parametrize("more", [(), ("--peak-flops", "1", "--bandwidth", "1")])
def test_awkward_names_stay_text_within_80_columns(cost, by, charset, more):
    text = cost(awkward(), "--by", by, *more, charset=charset).stdout
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert all(name in text.replace("\n", "") for name in ("[red]x[/red]", "=1+1", r"\x1b[31mred\n", "n" * 200))


def test_no_csv_cell_is_a_spreadsheet_formula(cost):
    names = [row["node"] for row in records(cost(awkward(), "--format", "csv"))]
    assert names[:4] == ["</script>", "'=1+1", *AWKWARD_NAMES[2:4]]
    assert names[5] == r"\x1b[31mred\n"


def test_markdown_keeps_its_columns(cost):
    text = cost(awkward(), "--format", "markdown", "--by", "node").stdout
    assert "</script>" not in text and r"| a\|b | MatMul | 32 |" in text and r"\[red\]" in text


def test_a_long_formula_is_wrapped_and_never_cut(cost):
    names = [f"a_rather_long_name_of_size_{index}" for index in range(9)]
    model = parsed(f"g (float[{','.join(names)},4] x) => (float y) {{ y = MatMul(x, w) }}", w=random(4, 3))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    text = cost(model).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "12*" + "*".join(names) in "".join(text.split())
    assert "JSON report" in cells(text, "Memory traffic")[2]


def test_the_roofline_takes_each_nodes_slower_side(cost):
    flops, traffic = (128, 16, 102), (4 * (8 + 32 + 16), 4 * (16 + 16), 4 * (16 + 24 + 3 + 6))
    seconds = sum(max(work / 1000, moved / 2000) for work, moved in zip(flops, traffic, strict=True))
    options = ("--peak-flops", "1k", "--bandwidth", "2kB/s")
    roofline = json.loads(cost(two_layers(), *options, "--format", "json").stdout)["roofline"]
    assert roofline["seconds_lower_bound"] == pytest.approx(seconds)
    assert roofline["arithmetic_intensity"] == pytest.approx(sum(flops) / sum(traffic))
    assert cells(cost(two_layers(), *options).stdout, "Lower bound")[1].startswith(f"{1000 * seconds:.0f} ms")
    rows = records(cost(two_layers(), *options, "--format", "csv"))
    assert sum(float(row["seconds_lower_bound"]) for row in rows) == pytest.approx(seconds)


def test_a_roofline_of_formulas_is_no_number_in_json(cost):
    roofline = json.loads(cost(two_layers("N"), "--peak-flops", "1T", "--format", "json").stdout)["roofline"]
    assert (roofline["peak_flops"], roofline["seconds_lower_bound"]) == (10**12, None)


@pytest.mark.parametrize(
    ("model", "budgets", "complaint"),
    [
        (two_layers(), ["macs=112", "weight_bytes=0.25KiB"], ""),
        (two_layers(), ["macs=111"], "is exceeded"),
        (two_layers(), ["macs=1G", "params=58"], "params=58 is exceeded"),
        (two_layers("N"), ["macs=1E"], "cannot be shown to hold"),
        (two_layers("N"), ["params=59"], ""),
        (with_bodies(), ["macs=192"], ""),
        (with_bodies(), ["macs=191"], "cannot be shown to hold"),
        (with_bodies(), ["macs=159"], "is exceeded"),
        (with_unknown(), ["macs=1G"], "cannot be shown to hold"),
        (with_unknown(), ["macs=23"], "is exceeded"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_budgets(cost, model, budgets, complaint):
    result = cost(model, "--format", "json", *(f"--budget={budget}" for budget in budgets))
    assert result.exit_code == (3 if complaint else 0)
    assert complaint in result.stderr
    assert json.loads(result.stdout)["totals"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--budget mac=5G", "'macs'"),
        ("--budget 5G", "macs=5G"),
        ("--budget macs=5GB", "5G"),
        ("--budget macs=-1", "5G"),
        ("--peak-flops 0", "at least 1"),
        ("--bandwidth 10Gb/s", "not bits"),
        ("--by op --depth 2", "--by module"),
    ],
)
def test_wrong_options_are_refused_before_the_model_is_read(cost, options, remedy):
    result = cost("absent.onnx", *options.split())
    assert result.exit_code == 2
    assert remedy in result.stderr


def test_a_model_without_nodes(cost):
    result = cost(parsed("g (float[2] x) => (float[2] x) {}"), "--by", "module", "--bandwidth", "1G")
    assert cells(result.stdout, "MACs") == ["MACs", "0", "0"]


def test_a_piped_table_does_not_import_rich(tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "graphkit", "cost", tmp_path / "m.onnx"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "graphkit.views.text.terminal" in imported and "rich" not in imported
