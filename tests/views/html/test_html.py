"""The HTML report, read as text and used in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from graphkit.views.framing import Framing
from graphkit.views.html.page import to_html
from tests.helpers import parsed
from tests.views.drawn import HOSTILE_NAMES, block, chain, costs_of

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1400,1400 --dump-dom"
)
READER = """
const $ = (selector) => document.querySelector(selector);
const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
const column = (number) => texts(`#nodes td:nth-child(${number})`);
const clickAt = (x, y) =>
  document.elementFromPoint(x, y).dispatchEvent(new MouseEvent("click", { bubbles: true, clientX: x, clientY: y }));
function click(selector, text = "") {  // on whatever is shown at its middle
  const target = [...document.querySelectorAll(selector)].find((each) => each.textContent.startsWith(text));
  target.scrollIntoView({ block: "center" });
  const { x, y, width, height } = target.getBoundingClientRect();
  clickAt(x + width / 2, y + height / 2);
}
function search(text) {
  $("#search").value = text;
  $("#search").dispatchEvent(new Event("input"));
}
"""


@pytest.fixture
def browse(tmp_path):
    """Runs a script on the page, and gives what it put into `seen`."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")

    def run(page, script):
        listen = "<script>const errors = []; onerror = (text) => errors.push(text);</script>"
        report = "document.body.textContent = JSON.stringify({ errors, ...seen });"
        test = f"<script>const seen = {{}};</script><script>{{{READER}{script}}}</script><script>{report}</script>"
        path = tmp_path / "report.html"
        path.write_text(page.replace("</head>", f"{listen}</head>").replace("</body>", f"{test}</body>"), "utf-8")
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}", *(["--no-sandbox"] if is_root else [])]
        dom = subprocess.run([CHROMIUM, *flags, path.as_uri()], capture_output=True, timeout=120, check=True).stdout
        seen = json.loads(html.unescape(re.search("(?s)<body>(.*)</body>", dom.decode())[1]))
        assert seen.pop("errors") == []
        return seen

    return run


def test_it_asks_for_nothing_and_forbids_it():
    page = to_html(costs_of(chain(block("a", 2))))
    assert "default-src 'none'" in page
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import|fetch\(", page)


def test_totals_are_exact_past_the_range_of_a_float():
    rows = 2**53 + 1
    assert f"{64 * rows:,}" in to_html(costs_of(chain([("fc", "MatMul")], rows=rows)))


def test_formulas_are_shown_with_what_is_assumed():
    page = to_html(costs_of(chain([("fc", "MatMul")], rows="batch")))
    assert '>≈ 64</dd><dd class="exact">64*batch<' in page and "assume batch=1" in page


def test_zooming_sorting_searching_and_paging(browse):
    costs = costs_of(chain([*block("small", 20), *block("large", 60, 2)]))
    script = """
        const width = (name) => $(`.cell[title^="${name}:"]`).getBoundingClientRect().width;
        seen.ratio = Math.round(100 * width("large") / width("small"));
        seen.all = $("#count").textContent;
        click("#next");
        seen.second = [column(1).length, $("#next").disabled];
        click(".cell", "large");
        seen.zoomed = [texts("#trail button"), $("#count").textContent, $(".cell").textContent];
        click("th", "Node");
        seen.ascending = column(2).slice(0, 5);
        click("th", "Node");
        seen.descending = column(2)[0];
        search("RELU act1");
        seen.found = column(2);
        search("small");
        seen.outside = column(2).length;
        click(".cell", "large");
        seen.back = column(2).length;
        search("");
        click("#metrics button", "FLOPs");
        seen.flops = $(".cell").title;
    """
    assert browse(to_html(costs), script) == {
        "ratio": 300,
        "all": "1 to 50 of 82",
        "second": [32, True],
        "zoomed": [["chain", "large"], "1 to 50 of 62 in large", "large3.84 k75.0%"],
        "ascending": ["/large/act0/Relu", "/large/act1/Relu", *(f"/large/fc{n}/MatMul" for n in range(3))],
        "descending": "/large/fc59/MatMul",
        "found": ["/large/act1/Relu"],
        "outside": 0,
        "back": 20,
        "flops": f"chain: {80 * 128 + 2 * 8:,}",
    }


def test_huge_counts_sort_exactly_and_the_peak_is_marked(browse):
    size = 2**60
    model = parsed(
        f"""g (float[{size}] x, float[{size + 1}] z) => (float a, float b) {{
            [first] a = ReduceSum<keepdims = 0>(x)
            [second] y = Neg(z)
            [third] b = ReduceSum<keepdims = 0>(y) }}"""
    )
    script = """
        seen.flops = column(7);
        seen.peak = $("#peak").textContent;
        click("#peak");
        seen.found = column(2);
    """
    seen = browse(to_html(costs_of(model), Framing("flops")), script)
    assert seen["flops"] == [f"{count:,}" for count in (size + 1, size + 1, size)]
    assert seen["peak"].endswith(f"({4 + 8 * (size + 1):,} bytes) at second")
    assert seen["found"] == ["second"]


def test_names_stay_text_and_what_is_uncounted_shows(browse):
    attack = "<img src=x onerror=window.taken=1>"
    names = [*HOSTILE_NAMES, f"/{attack}/fc"]
    costs = costs_of(chain([*((name, "MatMul") for name in names), (attack, "acme.Mystery")]))
    costs.name = attack
    script = """
        seen.names = column(2).slice(0, -1);
        seen.title = $("h1").textContent;
        seen.images = document.images.length;
        seen.total = $("#total-macs .rounded").textContent;
        search("uncounted");
        seen.uncounted = [column(3), column(6)];
    """
    assert browse(to_html(costs), script) == {
        "names": names,
        "title": attack,
        "images": 0,
        "total": f"at least {64 * len(names)}",
        "uncounted": [["Mystery"], ["?"]],
    }


def test_a_large_model_keeps_the_page_small_and_starts_at_the_focus(browse):
    costs = costs_of(chain([*block("a", 1), *((f"/b/MatMul_{n}", "MatMul") for n in range(5000))]))
    script = """
        seen.isSmall = document.querySelectorAll("*").length < 2000;
        seen.trail = texts("#trail button");
        search("matmul_4999");
        seen.found = column(1);
    """
    seen = browse(to_html(costs, Framing(focus="b")), script)
    assert seen == {"isSmall": True, "trail": ["chain", "b"], "found": ["5,001"]}
