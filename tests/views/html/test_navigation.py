"""Finding one's way: modules, the table, the address, the keyboard and a narrow screen."""

from urllib.parse import urlencode

from graphkit.views.framing import Framing
from tests.helpers import parsed
from tests.views.drawn import HOSTILE_NAMES, block, chain, costs_of
from tests.views.html.reading import cell, column, focused, names, numbers, set_sizes, text, texts, total


def two_modules(rows=1):
    return costs_of(chain([*block("small", 20), *block("large", 60, 2)], rows))


def test_opening_sorting_searching_and_paging(browse):
    page = browse(two_modules())
    assert round(100 * cell(page, "large").bounding_box()["width"] / cell(page, "small").bounding_box()["width"]) == 300
    assert text(page, "#count") == "1 to 50 of 82"
    page.click("#next")
    assert len(names(page)) == 32 and page.get_attribute("#next", "aria-disabled") == "true"
    cell(page, "large").click()
    assert texts(page, "#trail button") == ["chain", "large"] and text(page, "#count") == "1 to 50 of 62 in large"
    page.click('th[data-column="name"] button')
    assert names(page)[:5] == ["act0/Relu", "act1/Relu", "fc0/MatMul", "fc1/MatMul", "fc2/MatMul"]
    page.keyboard.press("Enter")
    assert names(page)[0] == "fc59/MatMul"
    page.fill("#search", "RELU act1")
    assert names(page) == ["act1/Relu"]
    page.select_option("#metric", "flops")
    assert text(page, 'th[data-column="share"]') == "Share of FLOPs"
    assert text(page, "#open-cost") == f"FLOPs of large: {60 * 128 + 2 * 8:,}"


def test_a_node_is_highlighted_and_leaves_the_search_alone(browse):
    page = browse(two_modules(), Framing(focus="large"))
    cell(page, "/large/fc55/MatMul").click()
    assert text(page, '#rows [aria-current="true"] .name') == "fc55/MatMul" and page.input_value("#search") == ""
    assert "/large/fc55/MatMul" in text(page, "#details")
    page.click("#trail button")
    cell(page, "small").click()
    assert text(page, "#count") == "1 to 20 of 20 in small"


def test_back_and_reload_keep_the_place(browse):
    page = browse(two_modules("batch"))

    def place():
        fields = [page.input_value(each) for each in ("#metric", "#search", '[name="batch"]')]
        return [texts(page, "#trail button")[-1], *fields, total(page, "macs"), len(names(page))]

    cell(page, "small").click()
    page.select_option("#metric", "flops")
    set_sizes(page, batch=3)
    page.locator("#search").press_sequentially("fc1")
    page.reload()
    assert place() == ["small", "flops", "fc1", "3", 3 * 80 * 64, 11]
    page.go_back()
    assert place() == ["small", "flops", "", "3", 3 * 80 * 64, 20]
    for _ in range(3):
        page.go_back()
    assert place() == ["chain", "macs", "", "1", 80 * 64, 50]


def test_the_keyboard_reaches_everything_and_keeps_its_place(browse):
    page = browse(two_modules())
    stops = []
    while "rows" not in stops and len(stops) < 15:
        page.keyboard.press("Tab")
        stops.append(focused(page))
    assert stops[:4] == ["search", "metric", "trail", "icicle"] and stops[-1] == "rows"
    assert len(set(stops)) == len(stops)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert text(page, "tr:focus .name") == "small.fc1/MatMul" and "small.fc1" in text(page, "#details")
    page.focus(".cell")
    for key in ("ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert texts(page, "#trail button") == ["chain", "small"] and focused(page) == "icicle"
    page.keyboard.type("/fc19\n")
    assert text(page, "tr:focus .name") == "fc19/MatMul"


def test_a_narrow_screen_shows_a_name_beside_its_cost(browse):
    page = browse(costs_of(chain(block("long" * 20, 2), rows=10**15)), width=400)
    page.click("#rows tr")
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    for key in ("name", "macs", "share"):
        box = page.locator(f'#rows [data-column="{key}"]').first.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 400


def test_huge_counts_sort_exactly(browse):
    size = 2**60
    model = parsed(
        f"""g (float[{size}] x, float[{size + 1}] z) => (float a, float b) {{
            a = ReduceSum<keepdims = 0>(x)
            y = Neg(z)
            b = ReduceSum<keepdims = 0>(y) }}"""
    )
    assert numbers(browse(costs_of(model), Framing("flops")), "flops") == [size + 1, size + 1, size]


def test_names_stay_text_in_the_page_and_its_address(browse):
    markup = "<img src=x onerror=taken=1>&a=b#c%41"
    steps = [*((name, "MatMul") for name in HOSTILE_NAMES), *block(markup, 2)]
    costs = costs_of(chain(steps, rows="__proto__"))
    costs.name = markup
    page = browse(costs, address="#" + urlencode({"metric": markup, "module": "constructor", "size.__proto__": 2}))
    assert names(page)[:-2] == HOSTILE_NAMES and text(page, "h1") == markup
    assert text(page, "#unknown").endswith(f"metric={markup}, module=constructor")
    assert total(page, "macs") == 2 * 64 * len(steps)
    page.locator(".cell", has_text="onerror").nth(1).click()
    page.reload()
    assert text(page, "#count") == f"1 to 2 of 2 in {markup}"
    assert page.evaluate("[document.images.length, window.taken]") == [0, None]


def test_what_is_uncounted_is_in_the_chart_and_the_table(browse):
    page = browse(costs_of(chain([*block("known", 3), ("/head/Mystery", "acme.Mystery")])))
    assert text(page, "#total-macs .rounded") == "at least 192"
    assert cell(page, "head").text_content() == "headuncounted" and cell(page, "head").bounding_box()["width"] > 80
    page.fill("#search", "uncounted")
    assert (column(page, "operator"), column(page, "macs")) == (["Mystery"], ["?"])


def test_a_large_model_keeps_the_document_small(browse):
    costs = costs_of(chain([*block("a", 1), *((f"/b/MatMul_{n}", "MatMul") for n in range(3000))]))
    page = browse(costs, Framing(focus="b"))
    assert page.locator("*").count() < 2500 and texts(page, "#trail button") == ["chain", "b"]
    page.fill("#search", "matmul_2999")
    assert column(page, "position") == ["3,001"]
