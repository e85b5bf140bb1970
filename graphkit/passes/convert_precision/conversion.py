"""One conversion: the graph's rules first, then what a run shows to overflow, then the accumulated error."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import accumulate
from math import inf
from operator import le

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitWarning, Unverified, counted
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.passes.convert_precision import loading, log, overflow
from graphkit.passes.convert_precision.exactness import ANGLES, exact_sites
from graphkit.passes.convert_precision.formats import Format, Weights
from graphkit.passes.convert_precision.measuring import Error, Reference, Sample
from graphkit.passes.convert_precision.plan import Plan
from graphkit.passes.convert_precision.preparation import macs_by_node
from graphkit.passes.convert_precision.ranges import Ranges
from graphkit.passes.convert_precision.rewriting import rewritten
from graphkit.passes.convert_precision.scores import coarse_scores, masked_scores
from graphkit.passes.convert_precision.search import Found, fewest, with_products
from graphkit.passes.convert_precision.sites import Site, Sites, is_container, is_float32, is_op
from graphkit.runtime.session import HOW_TO_INSTALL, CannotRun
from graphkit.runtime.verify.plugins import lacking_plugins

_MARGIN = 0.7  # The samples must be within this part of the tolerance, so that other inputs are within all of it.
_AMPLE, _NEAR = 0.5, 0.9  # Below the first part, nodes are given back freely. Over the second, MACs are given up.
_RUNS_IF_SMALL, _RUNS_IF_LARGE = 60, 8
_PRECAUTION = 0.1  # Whatever `min_share` allows, no more of the MACs are given up without a measured need.
_ERRATIC = 5  # One sample's error is this many times another's.
_ACCUMULATED = "accumulated rounding error"


class Conversion:
    """Of a prepared graph, which it edits on the way. `run` gives the result."""

    def __init__(self, graph: Graph, half: Format, *, keep: Collection[Node], keep_io: bool, min_share: float) -> None:
        self.graph, self.half, self.keep, self.keep_io, self.min_share = graph, half, keep, keep_io, min_share
        self.weights = Weights(graph, half)
        self.sites = Sites(graph, half)
        self.notes: list[str] = []
        self.kept: dict[Site, str] = {}
        self._angles: set[Site] = set()
        self._unscalable: set[Site] = set()  # Those of them that are not kept for their range.
        self._peaks: overflow.Peaks = {}
        self._macs: dict[Node, int] = {}

    def run(self, tolerance: float) -> Graph:
        reference = self._reference()
        feeds = [sample.feeds for sample in reference.tuning] if reference else []
        self._macs = macs_by_node(self.graph, feeds[-1] if feeds else None)
        self._apply_rules()
        if reference is None:
            result = self._converted()
        else:
            self._avoid_overflow({name: peak * reference.doubt for name, peak in reference.peaks.items()})
            result = self._loadable(self._within(tolerance, reference))
        self.notes += self._final_notes()
        return result

    @property
    def share(self) -> float | None:
        """The part of the float32 MACs that now have 16 bits."""
        total = sum(site.macs for site in self.sites.all)
        return 1 - sum(site.macs for site in self._plan().wide) / total if total else None

    def share_in_words(self) -> str:
        """A quantized or mixed model also has MACs that were never float32."""
        is_all = sum(site.macs for site in self.sites.all) == sum(self._macs.values())
        return f"{self.share:.1%} of the {'MACs' if is_all else 'float32 MACs'} in {self.half.name}"

    def reasons(self) -> dict[Node, str]:
        """For the nodes that compute in float32. Those that only move data follow their neighbours."""
        wide = self._plan().wide
        shown = (site for site in self.sites.all if site in wide and (site.kind == "computes" or site.obstacle))
        return {site.node: self.kept.get(site, "a sequence that a float32 node uses") for site in shown} | {
            site.node: reason for site, reason in self.kept.items() if site.node in self.keep or reason == loading.RISKY
        }

    # Deciding

    def _reference(self) -> Reference | None:
        if find_spec("onnxruntime") is None:
            reason = f"that needs ONNX Runtime. {HOW_TO_INSTALL}"
        else:
            try:
                return Reference(self.graph, overflow.watched(self.sites) if self.half.headroom > 1 else ())
            except CannotRun as error:
                reason = lacking_plugins(self.graph) or f"ONNX Runtime cannot run the model: {error}"
        problem = f"converted by the graph's rules alone, and nothing was measured, since {reason}"
        warnings.warn(problem, GraphkitWarning, stacklevel=2)
        self.notes.append(problem)
        return None

    def _apply_rules(self, scaled: Collection[Node] = ()) -> None:
        self.kept = {}
        for site in self.sites.all:
            site.macs = self._macs.get(site.node, 0)
        self._add((site, "the option `keep`") for site in self.sites.all if site.node in self.keep)
        exact = list(exact_sites(self.sites, self._spare_macs()))
        self._angles = {site for site, reason in exact if reason == ANGLES}
        self._add(pair for pair in exact if pair[0].kind == "computes")
        self._add((site, site.obstacle) for site in self.sites.all if site.obstacle)
        self._add(coarse_scores(self.sites, self._peaks, self._spare_macs()))
        self._unscalable = set(self.kept)
        self.ranges = Ranges(self.sites, self.weights)
        self._add(pair for pair in self.ranges.kept() if pair[0].node not in scaled)
        self._add(masked_scores(self.sites))

    def _add(self, reasons: Iterable[tuple[Site, str]]) -> None:
        for site, reason in reasons:
            self.kept.setdefault(site, reason)

    def _spare_macs(self) -> float:
        """What the user keeps is outside the share."""
        total = sum(site.macs for site in self.sites.all if site.node not in self.keep)
        return (1 - self.min_share) * total - sum(site.macs for site in self.kept if site.node not in self.keep)

    def _avoid_overflow(self, measured: overflow.Peaks) -> None:
        self._peaks = overflow.with_moved(self.sites, measured)
        self._apply_rules()  # One of them reads the peaks.
        if scaled := overflow.scale_products(self.sites, self.weights, self._peaks, self._unscalable):
            self.notes.append(f"scaled by a power of two, to stay in range: {log.listed(scaled)}")
            infer(self.graph, trusts_declarations=True)
            self.sites = Sites(self.graph, self.half)
            self._apply_rules(scaled)
        self._add(overflow.overflowing(self.sites, self.ranges, self._peaks))

    def _within(self, tolerance: float, reference: Reference) -> Graph:
        """A held-out sample that fails joins the tuning samples, for as long as others are left to check with."""
        tuning, held_out, target = reference.tuning, reference.held_out, _MARGIN * tolerance

        def trial() -> tuple[Graph, list[Error], list[Error]]:
            errors = reference.errors(result := self._converted(), [*tuning, *held_out])
            return result, errors[: len(tuning)], errors[len(tuning) :]

        result, seen, unseen = trial()
        while True:
            highest = max(seen).size
            samples = [tuning[index] for index in sorted(range(len(seen)), key=lambda index: -seen[index].size)]
            doubt = self._doubt(reference, min(seen).size, highest) if target < highest < inf else ""
            if doubt and self._steady(reference, samples, target):
                self.notes.append(
                    f"{doubt}, so more is kept than the samples need. "
                    "Check the result on more of your inputs with `graphkit compare`"
                )
                result, seen, unseen = trial()
            elif highest > target and self._search(reference, samples, highest, tolerance):
                result, seen, unseen = trial()
            if len(held_out) < 2 or max(seen).size > tolerance or max(unseen).size <= max(target, max(seen).size):
                break
            index = unseen.index(max(unseen))
            tuning.append(held_out.pop(index))
            seen.append(unseen.pop(index))
        error = max([*seen, *unseen])
        if error.size > tolerance:
            raise self._refusal(error, tolerance, reference)
        source = "the given inputs and variants of them" if reference.is_real else "seeded inputs"
        self.notes.append(
            f"relative error {error.size:.2g} in true {self.half.name} arithmetic, on {source} "
            f"({counted(len(seen + unseen), 'sample')}, {len(unseen)} held out; {counted(reference.runs, 'trial')})"
        )
        if error.size > target:
            self.notes.append(f"that is near the tolerance of {tolerance:g}, which other inputs may exceed")
        return result

    def _doubt(self, reference: Reference, lowest: float, highest: float) -> str:
        """Why samples whose errors are over the target cannot show which nodes other inputs need, if so."""
        if reference.is_small:
            return ""
        if highest > _ERRATIC * lowest:
            return f"the error varied widely between inputs, from {lowest:.2g} to {highest:.2g}"
        # Any deep model needs a search in bfloat16, but in float16 only one that amplifies errors does.
        if not reference.is_real and self.half.dtype == dtypes.FLOAT16:
            return f"the error was {highest:.2g} on seeded inputs, and real ones may amplify it more"
        return ""

    def _candidates(self) -> tuple[list[Site], list[Site]]:
        """The sites that float32 might help: those without MACs, and those with."""
        free = [site for site in self.sites.all if site not in self.kept]
        free = [site for site in free if site.kind == "computes" or site.is_table_lookup]
        return [site for site in free if not site.macs], [site for site in free if site.macs]

    def _steady(self, reference: Reference, samples: list[Sample], target: float) -> bool:
        """Where a few inputs tip the result, a trial says more about luck than about a node, so nothing is searched.

        All that can be spared is kept, with the first products, whose errors pass through the most layers.
        """
        sites, heavy = self._candidates()
        spare = min(self._spare_macs(), _PRECAUTION * sum(site.macs for site in self.sites.all))
        sites += [site for site, macs in zip(heavy, accumulate(s.macs for s in heavy), strict=True) if macs <= spare]
        if max(reference.errors(self._converted(sites), samples, [target] * len(samples))).size > target:
            return False
        self._add((site, _ACCUMULATED) for site in self._effective(sites))
        return True

    def _search(self, reference: Reference, samples: list[Sample], start: float, tolerance: float) -> bool:
        """Keep all sites without MACs, then products if need be, and give back what is spare. True if any stay."""
        samples, runs = (samples, _RUNS_IF_SMALL) if reference.is_small else (samples[:2], _RUNS_IF_LARGE)

        def errors(sites: Collection[Site], chosen: list[Sample], limits: Sequence[float] = ()) -> list[float]:
            return [error.size for error in reference.errors(self._converted(sites), chosen, limits)]

        sites, heavy = self._candidates()
        count = len(sites) + len(heavy)
        best, spare = errors(sites, samples), self._spare_macs()
        if max(best) > _NEAR * tolerance and any(site.macs <= spare for site in heavy):
            worst = samples if reference.is_small else [samples[best.index(max(best))]]
            found = with_products(
                Found(sites, max(best)), heavy, lambda each: max(errors(each, worst)), _MARGIN * tolerance, spare, runs
            )
            sites, best = found.sites, errors(found.sites, samples)
        if start <= tolerance and max(best) > _NEAR * start:
            return False
        if max(best) <= tolerance:
            # Where the margin is thin, other inputs may need what these samples could do without.
            ample = _AMPLE * tolerance if max(best) <= _AMPLE * tolerance else 0.0
            ceiling = min(max(_MARGIN * tolerance, 1.05 * max(best)), tolerance)
            limits = [min(max(ample, 1.25 * each), ceiling) for each in best]
            sites = fewest(sites, lambda each: all(map(le, errors(each, samples, limits), limits)), runs)
        if len(sites) == count:  # Nothing would be left to convert.
            return False
        self._add((site, _ACCUMULATED) for site in self._effective(sites))
        return True

    def _effective(self, sites: list[Site]) -> list[Site]:
        """Without those that lie between 16-bit neighbours, where float32 adds two Casts and saves no rounding."""
        plan = self._plan(sites)
        wanted = {slot.value for slot in (*self.sites.owner, *self.sites.other_slots) if not plan.wants_narrow(slot)}
        return [
            site
            for site in sites
            if not wanted.isdisjoint(site.writes) or not all(map(plan.is_narrow, site.reads))
            if not site.is_table_lookup or not wanted.isdisjoint(site.writes)
        ]

    def _refusal(self, error: Error, tolerance: float, reference: Reference) -> Unverified:
        share = "" if self.share is None else f" with {self.share_in_words()}"
        remedies = [f"Raise the tolerance above {error.size:.2g}"] if error.size < 1 else []
        if self.min_share and self.share:
            remedies.append(f"let more MACs stay in float32 by lowering --min-share from {self.min_share:g}")
        remedies.append("keep a part in float32 with --keep")
        remedies += [] if reference.is_real else ["give real inputs with --inputs"]
        hint = "; or ".join(remedies)
        return Unverified(
            f"the tolerance of {tolerance:g} cannot be met. The best that was reached{share}, after "
            f"{counted(reference.runs, 'trial')}: {error}",
            hint=hint[0].upper() + hint[1:],
        )

    # Building

    def _plan(self, more: Collection[Site] = ()) -> Plan:
        return Plan(self.sites, [*self.kept, *more], set() if self.keep_io else set(self._ports()) - self._wide_ports())

    def _converted(self, more: Collection[Site] = ()) -> Graph:
        return rewritten(self._plan(more), self.weights, self.ranges.masks)

    def _ports(self) -> list[Value]:
        graph = self.graph
        return list(filter(is_float32, dict.fromkeys([*graph.required_inputs, *graph.overridable, *graph.outputs])))

    def _wide_ports(self) -> set[Value]:
        """The inputs and outputs that 16 bits cannot hold, and the containers, which no Cast can convert."""
        fixed = {slot.value for slot in self.sites.other_slots if isinstance(slot.holder, Node)}

        def is_too_large(value: Value) -> bool:
            return value in self.ranges.large or self._peaks.get(value.name, 0) > self.half.limit

        def must_be_exact(value: Value) -> bool:
            """Resize's scales, and a position or time step that serves only as an angle."""
            is_scale = value in fixed and any(is_op(user, "Resize", "Upsample") for user in value.users)
            readers = self.sites.readers.get(value)
            return value.producer is None and (is_scale or bool(readers and self._angles.issuperset(readers)))

        return {value for value in self._ports() if is_container(value) or is_too_large(value) or must_be_exact(value)}

    def _loadable(self, result: Graph) -> Graph:
        """The trials ran with explicit rounding and no optimizer. This is the file as users will load it."""
        problem = loading.problem_with_defaults(result)
        if problem and self.half.dtype == dtypes.FLOAT16 and (risky := loading.risky_transposes(self.sites)):
            safer = self._converted(risky)
            if not loading.problem_with_defaults(safer):
                self._add((site, loading.RISKY) for site in risky)
                return safer
        if problem:
            self.notes.append(loading.excuse(result, self.half, problem))
        return result

    def _final_notes(self) -> Iterator[str]:
        yield from log.kept_notes(self.reasons())
        if (share := self.share) is not None and share < self.min_share:
            yield f"only {share:.1%} of the MACs are in {self.half.name}, for the reasons above"
        if not self.keep_io and (wide := [value.name for value in self._ports() if value in self._wide_ports()]):
            yield f"these inputs and outputs stay float32, since {self.half.name} cannot stand in: {', '.join(wide)}"
        if self.keep_io and (overridable := list(filter(is_float32, self.graph.overridable))):
            yield (
                f"initializers that are also inputs stay float32, and are cast on every run ({len(overridable):,}); "
                "`keep_io: false` converts them"
            )
