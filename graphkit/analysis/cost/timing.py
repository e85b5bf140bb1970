"""What a timed run found, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple


class KernelTime(NamedTuple):
    """A kernel of the optimized graph, and the nodes of the model whose work it does."""

    op: str
    seconds: float
    nodes: tuple[str, ...]  # their paths


@dataclass(frozen=True)
class Timing:
    median: float  # of a whole run, in seconds
    quartiles: tuple[float, float]
    runs: int
    warmups: int
    threads: int
    provider: str
    runtime: str  # its version
    has_real_inputs: bool
    layout_seconds: float  # in the changes of layout or device that the runtime has added
    unplaced_seconds: float  # in other kernels that stand for no node
    kernels: tuple[KernelTime, ...]

    def sharing_with(self, path: str) -> list[str]:
        """The other nodes that run in one kernel with this one."""
        kernels = (kernel for kernel in self.kernels if path in kernel.nodes)
        return list(dict.fromkeys(other for kernel in kernels for other in kernel.nodes if other != path))
