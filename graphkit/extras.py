"""The optional parts of a report, which cost more to work out than the counts do."""

from dataclasses import dataclass

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.cost.result import Costs
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.errors import UsageError
from graphkit.ir import Graph
from graphkit.runtime.observe import costs_of, inference_of


@dataclass(frozen=True)
class Extras:
    """Each field but `plans_if_possible` is an option of `analyze`."""

    memory_plan: bool | int = False  # A number is the alignment.
    plans_if_possible: bool = False  # Open or unknown sizes then leave the memory plan out, and are no error.
    sparsity: bool = False
    measure: bool = False
    threads: int | None = None
    provider: str | None = None
    # A training step is recorded as the model is read, so these three go to `load`.
    train: bool = False
    optimizer: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if not self.measure and (self.threads is not None or self.provider is not None):
            raise UsageError("--threads and --provider say how time is measured", hint="Add --measure")

    def costs(self, graph: Graph, activation_costs: ActivationCosts = None, spec: InputSpec | None = None) -> Costs:
        """The graph's costs with these parts. Each part is imported on use."""
        costs = costs_of(graph, activation_costs, spec)
        if self.memory_plan is not False:
            from graphkit.analysis.planning.plan import ALIGNMENT, with_memory_plan

            alignment = ALIGNMENT if isinstance(self.memory_plan, bool) else self.memory_plan
            costs = with_memory_plan(costs, inference_of(graph, spec), alignment)
        elif self.plans_if_possible:
            from graphkit.analysis.planning.plan import with_plan_if_possible

            costs = with_plan_if_possible(costs, inference_of(graph, spec))
        if self.sparsity:
            from graphkit.analysis.cost.sparsity import with_sparsity

            costs = with_sparsity(costs, inference_of(graph, spec))
        if self.measure:
            from graphkit.runtime.timing.attribution import with_time

            costs = with_time(costs, graph, spec, self.threads, self.provider or "cpu")
        return costs
