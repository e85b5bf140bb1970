"""Attention scores that are in range, but so large that 16 bits lose the differences which Softmax sees."""

from collections.abc import Iterator

from graphkit.ir import Value
from graphkit.passes.convert_precision.overflow import Peaks
from graphkit.passes.convert_precision.sites import SOFTMAX, Site, Sites, is_op, stored

_COARSE_SCORE = 512  # From here on, float16 has steps of a half or more.


def coarse_scores(sites: Sites, peaks: Peaks, spare_macs: float) -> Iterator[tuple[Site, str]]:
    """Those that a run has shown. Their queries and keys must be exact too."""
    for softmax in _softmaxes(sites):
        scoring = _back_to_products(sites, [softmax])
        products = [site for site in scoring if site.is_product]
        if any(peaks.get(value.name, 0) > _COARSE_SCORE for site in products for value in site.writes):
            found = dict.fromkeys([softmax, *scoring, *_back_to_products(sites, products)])
            if (macs := sum(site.macs for site in found)) <= spare_macs:
                spare_macs -= macs
                reason = f"scores so large that {sites.half.name} loses their differences"
                yield from ((site, reason) for site in found if site.kind == "computes")


def masked_scores(sites: Sites) -> Iterator[tuple[Site, str]]:
    """Those to which a mask such as -10,000 is added. It cancels in a row that it covers wholly, as padding may be."""
    order = {site: number for number, site in enumerate(sites.all)}
    reason = f"a mask beside which {sites.half.name} loses the scores"
    for softmax in _softmaxes(sites):
        scores: set[Value] = set()
        masks: set[Value] = set()
        for site in [*sorted(_back_to_products(sites, [softmax]), key=order.__getitem__), softmax]:
            is_masked = any(value in masks or _is_mask_value(value) for value in site.reads)
            is_score = site.is_product or not scores.isdisjoint(site.reads)
            replaces = is_op(site.node, "Where") and is_score and masks.isdisjoint(site.reads)
            scores.update(site.writes if is_score else ())
            if is_masked and not site.is_product and not replaces:
                masks.update(site.writes)
                if is_score and site.kind == "computes":
                    yield site, reason


def _is_mask_value(value: Value) -> bool:
    tensor = stored(value)
    return tensor is not None and tensor.size == 1 and float(tensor.array().item()) < -_COARSE_SCORE


def _softmaxes(sites: Sites) -> list[Site]:
    return [site for site in sites.all if is_op(site.node, *SOFTMAX)]


def _back_to_products(sites: Sites, starts: list[Site]) -> list[Site]:
    """What the starts are computed from, up to and including the nearest products."""
    found: dict[Site, None] = {}
    pending = [value for site in starts for value in site.reads]
    while pending:
        site = sites.writer.get(pending.pop())
        if site is not None and site not in found:
            found[site] = None
            pending += () if site.is_product else site.reads
    return list(found)
