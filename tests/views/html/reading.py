"""Reads and uses the page as a person does."""


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def text(page, selector):
    return page.locator(selector).text_content()


def names(page):
    return texts(page, "#rows .name")


def column(page, key):
    return texts(page, f'#rows [data-column="{key}"]')


def numbers(page, metric):
    return [int(each.replace(",", "")) for each in texts(page, f'#rows [data-column="{metric}"] > span')]


def total(page, metric):
    return int(text(page, f"#total-{metric} .exact").removesuffix(" bytes").replace(",", ""))


def cell(page, name):
    return page.locator(f'.cell[title^="{name}:"]')


def boxes(page):
    return page.locator(".box").evaluate_all("boxes => boxes.map((box) => box.ariaLabel)")


def set_sizes(page, **sizes):
    for name, size in sizes.items():
        page.fill(f'input[name="{name}"]', str(size))


def focused(page):
    """The identifier of what has the focus, or of the group that it is in."""
    return page.evaluate("document.activeElement.closest('[id]')?.id")
