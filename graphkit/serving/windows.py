"""Which keys a causal mask lets a query see."""

from typing import NamedTuple


class Window(NamedTuple):
    """A query sees itself and all earlier keys, or only the latest `size`, or only those of its own chunk."""

    size: int | None = None
    is_chunked: bool = False

    def pairs(self, queries: range) -> int:
        """How many pairs of a query and a key are visible, for the queries at these positions."""
        return self._pairs_before(queries.stop) - self._pairs_before(queries.start)

    def _pairs_before(self, stop: int) -> int:
        if self.size is None or stop <= self.size:
            return _triangle(stop)
        if self.is_chunked:
            return stop // self.size * _triangle(self.size) + _triangle(stop % self.size)
        return _triangle(self.size) + (stop - self.size) * self.size


def _triangle(side: int) -> int:
    return side * (side + 1) // 2
