"""One name for a series of modules, such as `layers.0-7`."""

import re
from collections.abc import Sequence
from itertools import pairwise

TIMES = "\N{MULTIPLICATION SIGN}"

_MOST_LISTED = 4


def series_name(names: Sequence[str]) -> str:
    """Names that differ in one number give `h.0-7` or `h.0,2,4`. Any others are listed."""
    if len(names) == 1:
        return names[0]
    words = [re.split(r"(\d{1,9})", name) for name in names]
    varying = [place for place, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0 or len(set(map(len, words))) > 1:
        parent, dot, _ = names[0].rpartition(".")
        return parent + dot + _listed([name.removeprefix(parent + dot) for name in names])
    place = varying[0]
    numbers = [each[place] for each in words]
    is_range = all(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    middle = f"{numbers[0]}-{numbers[-1]}" if is_range else _listed(numbers)
    return "".join([*words[0][:place], middle, *words[0][place + 1 :]])


def _listed(items: Sequence[str]) -> str:
    return ",".join(items if len(items) <= _MOST_LISTED else [*items[:2], "…", items[-1]])
