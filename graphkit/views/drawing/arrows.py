"""The arrows of a sketch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from graphkit.views.drawing.captions import Captions
from graphkit.views.drawing.flow import Link
from graphkit.views.drawing.sketch import USUAL_TYPE, Arrow, Box

_MOST_SIDE_ARROWS = 5  # at one box


def arrows_between(
    links: list[Link], sources: dict[int | str, Box], targets: dict[int | str, Box], captions: Captions
) -> list[Arrow]:
    """One for each pair of linked boxes. The dictionaries give the box at each end of a link."""
    carried: dict[tuple[Box, Box], dict[str, None]] = {}
    loops_back = set()
    for source, target, tensor in links:
        pair = sources[source], targets[target]
        if pair[0] is not pair[1]:
            carried.setdefault(pair, {})[tensor] = None
            if isinstance(source, int) and isinstance(target, int) and captions.flow.owner(target) == source:
                loops_back.add(pair)
    entering: dict[Box, list[str]] = {}
    for (_, end), tensors in carried.items():
        entering.setdefault(end, []).extend(filter(None, tensors))
    main_inputs = {box: captions.largest(keys) for box, keys in entering.items() if keys}
    arrows = []
    for (start, end), tensors in carried.items():
        keys = list(filter(None, tensors))
        if not keys:
            arrows.append(Arrow(start, end, kind="result"))
            continue
        tensor_out, tensor_in = captions.largest(keys), main_inputs.get(start)
        arrow = Arrow(start, end, captions.shapes(keys), dtype=tensor_out.dtype or "")
        arrow.has_new_type = tensor_out.dtype != (tensor_in.dtype if tensor_in else USUAL_TYPE)
        if (start, end) in loops_back:
            arrow.source, arrow.target, arrow.kind = end, start, "carried"
        elif tensor_in and len(keys) == 1 and end.kind != "output" and not captions.names_nodes:
            arrow.has_new_shape = tensor_out.shape != tensor_in.shape
        arrows.append(arrow)
    return arrows


def without_hubs(arrows: list[Arrow], boxes: list[Box]) -> list[Arrow]:
    """A mask that goes to every layer, or a cache that every layer writes, keeps its nearest arrow and a count."""
    places = {box: place for place, box in enumerate(boxes)}
    longest_first = sorted(arrows, key=lambda arrow: -abs(places[arrow.target] - places[arrow.source]))
    left = _thinned(longest_first, lambda arrow: (arrow.source, arrow.target), "also to")
    kept = set(_thinned(left, lambda arrow: (arrow.target, arrow.source), "also from"))
    return [arrow for arrow in arrows if arrow in kept]


def _thinned(arrows: list[Arrow], ends: Callable[[Arrow], tuple[Box, Box]], words: str) -> list[Arrow]:
    """`ends` gives the end that may be a hub, and the other. No box loses its last arrow on either side."""
    at_hub, at_other = (Counter(ends(arrow)[side] for arrow in arrows) for side in (0, 1))
    spare = Counter(hub for hub, other in map(ends, arrows) if at_other[other] > 1)
    dropped: Counter[Box] = Counter()
    kept = []
    for arrow in arrows:
        hub, other = ends(arrow)
        if spare[hub] > _MOST_SIDE_ARROWS and at_hub[hub] > 1 and at_other[other] > 1 and arrow.kind == "data":
            at_hub[hub] -= 1
            at_other[other] -= 1
            dropped[hub] += 1
        else:
            kept.append(arrow)
    for hub, count in dropped.items():
        hub.lines.append(f"{words} {count:,} more {'box' if count == 1 else 'boxes'}")
    return kept
