"""Arithmetic that must stay exact at any length: sizes, positions, angles and running sums.

No sample is long enough to show it.
"""

from collections.abc import Callable, Iterable, Iterator

from graphkit.ir import Node, Value, dtypes
from graphkit.ops import traits
from graphkit.passes.convert_precision.sites import (
    Site,
    Sites,
    is_float32,
    is_op,
    known_integer,
    reads_any_type,
    stored,
)

SIZES = "arithmetic on sizes, positions or indices"
ANGLES = "angles, which grow with the position"
SETTINGS = "a setting that must be exact, such as Resize's scales"
DECIDES_SIZE = "a result that decides a size"
RUNNING_SUM = "a sum that grows with each trip of a loop"

_WIDE_INTEGERS = dtypes.INTEGERS - dtypes.NARROW_INTEGERS
_FEW_TRIPS = 32
_PERIODIC = ("Sin", "Cos", "Tan", "Mod")


def exact_sites(sites: Sites, spare_macs: float) -> Iterator[tuple[Site, str]]:
    """`spare_macs` may be spent on keeping everything that a size is computed from."""
    yield from ((site, SIZES) for site in _counting(sites))
    yield from ((site, RUNNING_SUM) for site in _running_sums(sites))
    learned = _learned(sites)
    periodic = [site for site in sites.all if is_op(site.node, *_PERIODIC) and learned.isdisjoint(site.reads)]
    angles = [value for site in periodic for value in site.reads]
    yield from ((site, ANGLES) for site in (*periodic, *_upstream(sites, angles)))
    settings = [slot.value for slot in sites.other_slots if _is_setting(slot.holder, slot.position)]
    settings += (value for site in sites.all if is_op(site.node, "Range") for value in site.reads)
    yield from ((site, SETTINGS) for site in _upstream(sites, settings, _is_light))

    casts = [node for node in sites.graph.walk() if _makes_integers(node)]
    yield from ((site, SIZES) for site in _upstream(sites, (cast.inputs[0] for cast in casts), _is_light))
    # One rounding the other way changes a shape, and no tolerance allows that.
    deciding = _upstream(sites, (cast.inputs[0] for cast in casts if _becomes_size(cast.output)))
    if sum(site.macs for site in deciding) <= spare_macs:
        yield from ((site, DECIDES_SIZE) for site in deciding)


def _counting(sites: Sites) -> Iterator[Site]:
    """The sites that compute with integers that were made floats, up to where those meet the model's data."""
    counts: set[Value] = set()
    dataless: set[Value] = set()
    for node in sites.graph.walk():
        if is_op(node, "Cast", "ConstantOfShape") and node.inputs[0].dtype not in dtypes.FLOATS:
            dataless.add(node.output)
            if node.op == "Cast" and node.inputs[0].dtype in _WIDE_INTEGERS:
                counts.add(node.output)
    for site in sites.sweep:
        if not _is_light(site) or not all(value in dataless or stored(value) for value in site.reads):
            continue
        if not is_op(site.node, *_PERIODIC):
            dataless.update(site.writes)
        if is_op(site.node, "Range", "CumSum", "ReduceSum") or not counts.isdisjoint(site.reads):
            counts.update(site.writes)
            yield site


def _running_sums(sites: Sites) -> Iterator[Site]:
    """The additions that lead from a loop's state back to it. In float16, adding 1 to 2,048 changes nothing."""

    def only_adds(site: Site) -> bool:
        return site.kind == "moves" or is_op(site.node, "Add", "Sub", "Sum")

    for state in sites.all:
        if state.kind == "joins" and not is_op(state.node, "If") and len(state.reads) == 2 and _is_long(state.node):
            feeding, carried = set(_upstream(sites, state.reads[1:], only_adds)), {state.writes[0]}
            for site in sites.all:
                if site in feeding and not carried.isdisjoint(site.reads):
                    carried.update(site.writes)
                    yield site


def _is_long(loop: Node) -> bool:
    """Whether a Loop or Scan may make so many trips that the samples cannot be trusted to show their effect."""
    if loop.op == "Loop":
        trips = known_integer(loop.inputs[0])
    else:
        dims = loop.inputs[-1].dims
        size = dims[loop.attrs.get("scan_input_axes", [0])[-1]] if dims else None
        trips = size if isinstance(size, int) else None
    return trips is None or trips > _FEW_TRIPS


def _learned(sites: Sites) -> set[Value]:
    """The floats that have passed a layer, unlike those that are a plain formula of the inputs."""
    found: set[Value] = set()
    for site in sites.sweep:
        if not _is_light(site) or not found.isdisjoint(site.reads):
            found.update(site.writes)
    return found


def _is_light(site: Site) -> bool:
    return not site.is_product and not site.is_table_lookup


def _upstream(sites: Sites, values: Iterable[Value], passes: Callable[[Site], bool] = lambda site: True) -> list[Site]:
    found: dict[Site, None] = {}
    pending = list(values)
    while pending:
        site = sites.writer.get(pending.pop())
        if site is not None and site not in found and passes(site):
            found[site] = None
            pending += site.reads
    return list(found)


def _is_setting(holder: object, position: int) -> bool:
    return isinstance(holder, Node) and not reads_any_type(holder) and position in traits(holder).settings


def _makes_integers(node: Node) -> bool:
    return is_op(node, "Cast") and is_float32(node.inputs[0]) and node.output.dtype in _WIDE_INTEGERS


def _becomes_size(integers: Value) -> bool:
    pending, seen = [integers], {integers}
    while pending:
        value = pending.pop()
        for node in value.users:
            if any(each is value and _is_setting(node, index) for index, each in enumerate(node.inputs)):
                return True
            following = [each for each in node.outputs if each.dtype in _WIDE_INTEGERS and each not in seen]
            seen.update(following)
            pending += following
    return False
