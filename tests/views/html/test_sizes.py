"""Formulas in the page: their values at the reader's sizes, and sizes at which they do not hold."""

import random
from dataclasses import replace

import numpy as np

from graphkit.symbolic.conditions import Condition
from graphkit.views.framing import Framing
from graphkit.views.units import human, percent
from tests.helpers import parsed
from tests.views.drawn import block, chain, costs_of
from tests.views.html.reading import cell, column, numbers, set_sizes, text, total


def strided():
    return parsed(
        """g (float[batch,3,height,8] x) => (float y) {
            [conv] c = Conv<strides = [2, 2]>(x, w)
            [sum] y = ReduceSum<keepdims = 0>(c) }""",
        w=np.ones((5, 3, 3, 3), np.float32),
    )


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["a", "größe", "7", "-3", "a**3", "-a**2", str(2**70 + 1)])
    left, right = (random_formula(rng, rng.randrange(depth)) for _ in range(2))
    forms = [
        "{} + {}",
        "{} - {}",
        "{}*{}",
        "({})//({})",
        "{}//{}",
        "{} % {}",
        "min({}, {})",
        "max(0, {}, {})",
        "-({} - {})",
    ]
    return rng.choice(forms).format(left, right)


def test_the_script_computes_and_rounds_as_python_does(browse):
    page, rng = browse(costs_of(chain(block("a", 1)))), random.Random(0)
    formulas = [random_formula(rng, 5) for _ in range(400)]

    def in_python(formula, sizes):
        try:
            return str(eval(formula, {}, sizes))
        except ZeroDivisionError:
            return "null"

    for sizes in ({"a": 0, "größe": 5}, {"a": 11, "größe": 2**53 + 1}):
        script = """([formulas, sizes]) => formulas.map(
            (formula) => String(compute(formula, new Map(sizes.map(([name, size]) => [name, BigInt(size)])))))"""
        found = page.evaluate(script, [formulas, [[name, str(size)] for name, size in sizes.items()]])
        assert found == [in_python(formula, sizes) for formula in formulas]
    values = [0, 7, 999, 1000, 1005, 999_499, 999_500, 983_040, 2**53 + 1, 10**21 - 1, 12 * 10**30]
    for unit, metric in (("", "macs"), ("bytes", "weight_bytes")):
        found = page.evaluate(
            "([v, unit]) => v.map((each) => rounded(BigInt(each), unit))", [[*map(str, values)], unit]
        )
        assert found == [human(value, metric) for value in values]
    shares = [(part, whole) for whole in (16, 80, 2000, 3001) for part in range(17)]
    found = page.evaluate("(shares) => shares.map((each) => percent(...each.map(BigInt)))", shares)
    assert found == [percent(*share) for share in shares]


def test_every_figure_follows_the_sizes_exactly(browse):
    page = browse(costs_of(strided()))
    assert "batch=1, height=224" in text(page, "#size-status")
    for batch, height in ((3, 10), (2**53 + 1, 2**31 + 1)):
        set_sizes(page, batch=batch, height=height)
        rows = (height - 3) // 2 + 1
        macs, peak = batch * 5 * rows * 3 * 27, 4 * batch * (3 * height * 8 + 5 * rows * 3)
        assert (total(page, "macs"), total(page, "peak_activation_bytes")) == (macs, peak)
        assert numbers(page, "macs") == [macs, 0]
        assert column(page, "outputs")[0] == f"float32 {batch}×5×{rows}×3"  # noqa: RUF001
        assert cell(page, "conv").get_attribute("title") == f"conv: {macs:,}"
        assert f"({peak:,} bytes) at conv" in text(page, "#peak")
        assert text(page, "#inputs li").endswith(f"[batch, 3, height, 8] = {batch}×3×{height}×8")  # noqa: RUF001
    cut = text(page, '#rows tr:first-child [data-column="macs"] .formula')
    page.click("#rows tr:first-child")
    assert cut.endswith("…") and f"= {costs_of(strided()).nodes[0].macs}" in text(page, "#details")


def test_the_open_module_has_its_formula(browse):
    page = browse(costs_of(chain([*block("a", 1), *block("b", 3, 1)], rows="seq")))
    assert text(page, "#open-formula > p") == f"= {4 * 64}*seq"
    cell(page, "b").click()
    assert text(page, "#open-formula > p") == f"= {3 * 64}*seq"
    page.select_option("#metric", "flops")
    assert text(page, "#open-formula > p") == f"= {3 * 128 + 8}*seq"
    page.select_option("#metric", "params")
    assert page.inner_text("#open-formula") == ""


def test_the_plot_shows_the_open_module_as_a_size_grows(browse):
    page = browse(costs_of(chain([*block("a", 1), *block("b", 3)], rows="seq")), Framing(focus="b"))
    page.locator("#growth").press("End")
    assert text(page, "#growth-hint") == f"seq=512: 98.3 k ({3 * 64 * 512:,})"
    page.keyboard.press("Enter")
    assert total(page, "macs") == 4 * 64 * 512


def test_a_bad_size_is_named_and_never_used(browse):
    conditions = (Condition("seq % 48", "==", "0"), Condition("seq", "<=", "100"))
    page = browse(replace(costs_of(chain(block("a", 1), rows="seq")), conditions=conditions))
    messages = {
        "": "seq needs a value.",
        "1.5": "seq must be a whole number.",
        "1e3": "seq must be a whole number.",
        "-48": "seq must be at least 1.",
        "50": "The formulas hold only where seq % 48 == 0.",
        "144": "The formulas hold only where seq <= 100.",
    }
    for typed, message in messages.items():
        set_sizes(page, seq=typed)
        assert text(page, "#size-status") == f"{message} The figures are still for seq=96."
        assert total(page, "macs") == 64 * 96
    page.reload()
    assert "only where seq <= 100" in text(page, "#size-status") and page.is_visible("#stale")
    assert page.locator("#growth circle").count() == 2  # at 48 and 96
    set_sizes(page, seq=48)
    assert total(page, "macs") == 64 * 48 and not page.is_visible("#stale")


def test_a_size_from_data_keeps_to_its_bound(browse):
    page = browse(costs_of(parsed("g (float[n] x) => (int64[1,?] y) { i = NonZero(x) y = Neg(i) }")))
    set_sizes(page, n=10)
    assert "n=10, nonzero_1=10" in text(page, "#size-status")
    set_sizes(page, nonzero_1=11)
    assert text(page, "#size-status").startswith("nonzero_1 must be at most n, which is 10.")


def test_sizes_that_an_operator_refuses_are_pointed_out(browse):
    model = parsed("g (float[n] x) => (float[?,4] y) { y = Reshape(x, shape) }", shape=np.array([-1, 4]))
    page = browse(costs_of(model))
    assert "may not run" not in text(page, "#size-status")
    set_sizes(page, n=10)
    assert "may not run" in text(page, "#size-status")
