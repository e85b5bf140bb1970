"""From the sites that need float32 to the type of every tensor, with no Cast that is not needed."""

from collections.abc import Collection

from graphkit.ir import Node, Value
from graphkit.passes.convert_precision.sites import Site, Sites, Slot, is_container, is_flexible, is_op, reads_any_type


class Plan:
    """`wide` has the sites that stay in float32, and `narrow_ports` the inputs and outputs that do not."""

    def __init__(self, sites: Sites, kept: Collection[Site], narrow_ports: Collection[Value]) -> None:
        self.sites, self.narrow_ports = sites, narrow_ports
        self.wide = set(kept)
        self._join_containers()
        self._place_moves()

    def is_narrow(self, value: Value) -> bool:
        """Whether a value that is not flexible is made in 16 bits."""
        writer = self.sites.writer.get(value)
        if writer is None:
            return value in self.narrow_ports and value.producer is None
        return writer not in self.wide

    def wants_narrow(self, slot: Slot) -> bool | None:
        """None if either type will do."""
        if site := self.sites.owner.get(slot):
            return site not in self.wide
        holder = slot.holder
        if isinstance(holder, Node):
            is_exact = holder.op == "Cast" and is_flexible(slot.value)
            return None if reads_any_type(holder) and not is_exact else False
        return holder.parent is None and slot.value in self.narrow_ports

    def _join_containers(self) -> None:
        """All sites around a sequence take one precision."""
        sites = self.sites
        around = {value: [*sites.readers.get(value, ())] for value in {*sites.readers, *sites.writer}}
        around = {value: readers for value, readers in around.items() if is_container(value)}
        pinned = {slot.value for slot in sites.other_slots} | (around.keys() - sites.writer.keys())
        for value, members in around.items():
            members += [sites.writer[value]] if value in sites.writer else []
        while pending := [
            members
            for value, members in around.items()
            if (value in pinned or not self.wide.isdisjoint(members)) and not self.wide.issuperset(members)
        ]:
            self.wide.update(site for members in pending for site in members)

    def _place_moves(self) -> None:
        """Data is moved in float32 only on its way from a float32 source to a float32 reader."""
        sites = self.sites
        movers = [site for site in sites.sweep if site.kind != "computes" and site not in self.wide]
        supplied: set[Site] = set()
        for site in movers:
            sources = [
                is_flexible(value) or not self.is_narrow(value) or sites.writer.get(value) in supplied
                for value in site.reads
            ]
            # A loop's state stays float32 between the trips, whatever it starts from.
            is_state = site.kind == "joins" and not is_op(site.node, "If")
            if (sources[-1] if is_state else all(sources)) and not site.is_table_lookup:
                supplied.add(site)
        wanted = {slot.value for slot in sites.other_slots if self._wants_exact(slot)}
        wanted.update(value for site in self.wide for value in site.reads)
        for site in reversed(movers):
            if site in supplied and (not site.writes or not wanted.isdisjoint(site.writes)):
                self.wide.add(site)
                wanted.update(site.reads)

    def _wants_exact(self, slot: Slot) -> bool:
        return self.wants_narrow(slot) is False or (isinstance(slot.holder, Node) and slot.holder.op == "Cast")
