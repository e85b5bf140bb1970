"""Folds a run of equal modules into its first period, which is then drawn for all of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import cache, cached_property

from graphkit.analysis.cost.fingerprints import Fingerprints
from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.repeats import are_series, periodic_spans
from graphkit.analysis.cost.result import NodeCost
from graphkit.views.drawing.flow import Flow, Link
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Waypoint, joined


class Runs:
    """Each node of a later module hands its cost and its outer links to its counterpart in the first."""

    def __init__(self, flow: Flow, meter: Meter) -> None:
        self._flow, self._meter = flow, meter
        self._shown = set(flow.shown)
        self._counterparts: dict[int, int] = {}
        self._turns: dict[int | str, dict[Part, int]] = {}  # for each node, in which repetition of which runs it is

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return Fingerprints(self._flow.costs)

    def folded(self, parts: list[Part]) -> list[Part]:
        """These siblings, with one part for each run. Work that a run's modules share comes before it."""
        if sum(part.step.kind == "module" for part in parts) < 2:
            return parts
        key = cache(lambda place: self._key(parts[place].members))
        shared = cache(lambda a, b: [] if key(a) == key(b) else self._shared(parts[a], parts[b]))

        def follows(place: int, left_out: list[int]) -> bool:
            before = list(set(parts[place - 1].shown).difference(left_out))
            return bool(self._flow.links_among([before, parts[place].shown]))

        def are_alike(a: int, b: int, start: int) -> bool:
            if not self._may_repeat(parts[a], parts[b]):
                return False
            is_first = a - start < b - a
            if key(a) != key(b) and not (is_first and shared(a, b)):
                return False
            # The links between repetitions are not drawn, so a chain that forks must not pass for one chain.
            return a == start or follows(a, shared(a - 1, b - 1)) == follows(b, [])

        folded: list[Part] = []
        done = 0
        for span in periodic_spans(len(parts), are_alike):
            firsts = range(span.start, span.start + span.step)
            is_pair_of_nodes = sum(len(part.shown) for part in parts[span.start : span.stop]) == 2  # A frame is larger.
            if any(parts[place].step.kind == "module" for place in firsts) and not is_pair_of_nodes:
                folded += parts[done : span.start]
                for place in firsts:
                    folded += self._taken_from(parts[place], shared(place, place + span.step))
                folded.append(self._run(parts[span.start : span.stop], span.step))
                done = span.stop
        return folded + parts[done:]

    def links(self) -> list[Link]:
        """The links that are left. Within a run, only those within its first period are."""

        def is_repeated(link: Link) -> bool:
            starts, ends = self._turns.get(link.source, {}), self._turns.get(link.target, {})
            return any(turn or ends[run] for run, turn in starts.items() if run in ends)

        def drawn(end: int | str) -> int | str:
            while isinstance(end, int) and end in self._counterparts:
                end = self._counterparts[end]
            return end

        links = (link for link in self._flow.links if not is_repeated(link))
        return [Link(drawn(source), drawn(target), tensor) for source, target, tensor in links]

    def _nodes(self, members: list[int]) -> list[NodeCost]:
        return [self._flow.nodes[index] for index in members]

    def _may_repeat(self, a: Part, b: Part) -> bool:
        """A quick test that spares most parts their fingerprint."""
        if a.step.kind != b.step.kind or a.step.kind == "body":
            return False
        if a.step.kind == "node":
            return self._flow.nodes[a.shown[0]].op == self._flow.nodes[b.shown[0]].op
        if {node.macs for node in self._nodes(a.shown)} - {0} != {node.macs for node in self._nodes(b.shown)} - {0}:
            return False
        return are_series(a.step.name, b.step.name)

    def _key(self, members: list[int]) -> Hashable:
        """A weight that is stored once counts in the first layer, so the metric that is drawn is compared as well."""
        nodes = self._nodes(members)
        fingerprint: Hashable = self._fingerprints.of(nodes)
        if fingerprint is None and len(nodes) == 1:  # A view between layers computes nothing, yet repeats with them.
            tensors = (self._flow.costs.tensors[key] for key in nodes[0].inputs + nodes[0].outputs)
            fingerprint = nodes[0].op, tuple((tensor.dtype, tensor.shape) for tensor in tensors)
        is_measured = METRICS[self._meter.metric].is_measured
        amounts = Counter(() if is_measured else (self._meter.amounts[index] for index in members))
        del amounts[0]
        return members[0] if fingerprint is None else (fingerprint, frozenset(amounts.items()))

    def _shared(self, first: Part, later: Part) -> list[int]:
        nodes = self._fingerprints.shared_work(self._nodes(first.members), self._nodes(later.members))
        shared = [self._flow.place[node.path] for node in nodes]
        rest = sorted(set(first.members).difference(shared))
        is_left = not set(shared).issuperset(first.shown)
        return shared if shared and is_left and self._key(rest) == self._key(later.members) else []

    def _taken_from(self, part: Part, shared: list[int]) -> list[Part]:
        """Take these nodes out of a part, and give each of the shown ones a part of its own."""
        leaving = set(shared)
        taken = [Part(Waypoint("node"), [index], [index], times=part.times) for index in part.shown if index in leaving]
        part.members = [index for index in part.members if index not in leaving]
        part.shown = [index for index in part.shown if index not in leaving]
        return taken

    def _run(self, parts: list[Part], period: int) -> Part:
        members = sorted(index for part in parts for index in part.members)
        shown = sorted(index for part in parts for index in part.shown)
        run = Part(Waypoint("run"), members, shown, children=parts[:period], times=parts[0].times)
        run.series = tuple(part.step.name for part in parts if part.step.kind == "module")
        turns = (parts[start : start + period] for start in range(0, len(parts), period))
        run.is_parallel = not self._flow.links_among([joined(turn).shown for turn in turns])
        for place, part in enumerate(parts):
            for index in part.members:
                self._turns.setdefault(index, {})[run] = place // period
        for place, first in enumerate(parts[:period]):
            alike = parts[place::period]
            self._hand_over(first, alike[1:])
            first.times *= len(alike)
            first.series, first.call = tuple(part.step.name for part in alike), (1, 1)
        return run

    def _hand_over(self, first: Part, others: list[Part]) -> None:
        in_first, is_shown = self._by_role(first), self._shown.__contains__
        copies: dict[int, list[int]] = {}
        for other in others:
            for role, index in self._by_role(other).items():
                counterpart = in_first.get(role)
                if is_shown(index) and (counterpart is None or not is_shown(counterpart)):
                    counterpart = first.shown[0]  # Its links must end somewhere.
                if counterpart is not None:
                    self._counterparts[index] = counterpart
                    copies.setdefault(counterpart, []).append(index)
        for counterpart, indices in copies.items():
            self._meter.move(indices, counterpart)

    def _by_role(self, part: Part) -> dict[Hashable, int]:
        """Nodes with one role, such as the three projections of an attention, are told apart by their modules."""
        nodes = self._nodes(part.members)
        found: dict[Hashable, int] = {}
        seen: Counter[Hashable] = Counter()
        roles = zip(part.members, nodes, self._fingerprints.roles(nodes), strict=True)
        for index, node, role in sorted(roles, key=lambda each: each[1].module.removeprefix(part.step.name)):
            kind = node.op if role is None else role
            found[kind, seen[kind]] = index
            seen[kind] += 1
        return found
