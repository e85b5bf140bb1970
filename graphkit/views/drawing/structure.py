"""Groups for parts that have no modules to be grouped by."""

from itertools import pairwise

from graphkit.views.drawing.cuts import crossings, narrow_cuts
from graphkit.views.drawing.flow import Flow
from graphkit.views.drawing.parts import Part, joined

_MANY = 100  # fewer parts keep their order, which saves the time that importing networkx takes


def stretches(parts: list[Part], count: int, flow: Flow) -> list[Part]:
    """At most `count` runs of neighbours, which end where the graph is narrow, as it is between residual blocks."""
    links = flow.links_among([part.shown for part in parts])
    order = _branch_by_branch(len(parts), links) if len(parts) > _MANY else range(len(parts))
    turns = {place: turn for turn, place in enumerate(order)}
    widths = crossings(len(parts), ((turns[a], turns[b]) for a, b in links))
    starts = narrow_cuts(range(len(parts)), widths, count, slack=0.4)
    return [joined([parts[place] for place in order[a:b]]) for a, b in pairwise([*starts, len(parts)])]


def _branch_by_branch(count: int, links: list[tuple[int, int]]) -> list[int]:
    """An order of execution that finishes one branch before it starts the next; a file may interleave them."""
    import networkx

    needs: networkx.DiGraph[int] = networkx.DiGraph()
    needs.add_edges_from((target, source) for source, target in sorted(links, key=lambda link: -link[0]))
    used = {source for source, _ in links}
    end = count
    needs.add_edges_from((end, place) for place in sorted(range(count), key=used.__contains__))
    return list(networkx.dfs_postorder_nodes(needs, end))[:-1]
