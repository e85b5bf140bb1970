"""The table of metrics, from which every view takes its names, titles and units.

To add a metric, give it a row with `added_by`, and attach its values with `Costs.with_metrics`.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from graphkit.errors import UsageError, no_such

Use = Literal[
    "totals",  # the whole model's figures, their comparison and their budgets
    "rows",  # the rows by operator, module and node in tables, JSON and comparisons
    "details",  # all that is known of a node: CSV, `explain`, GraphML and the questions of a Report
    "drawings",  # the colours of a drawing and of the HTML page
    "metadata",  # the nodes of an annotated model
]
WHOLE_MODEL: tuple[Use, ...] = ("totals",)
EVERYWHERE: tuple[Use, ...] = ("totals", "rows", "details", "drawings", "metadata")


@dataclass(frozen=True)
class Metric:
    """A quantity that graphkit reports. Its values are integers or formulas, or floats if the unit is seconds."""

    name: str
    title: str
    unit: Literal["", "bytes", "seconds"] = ""
    uses: tuple[Use, ...] = EVERYWHERE
    _: KW_ONLY
    added_by: str = ""  # the option that adds an optional metric, in words that can follow "Add"
    aliases: tuple[str, ...] = ()
    is_work: bool = False  # An uncounted node lacks it, so a sum over such a node is a lower bound.
    is_measured: bool = False  # It comes from a run, so it varies, and does not depend on the cost rules.
    is_hidden_if_zero: bool = False
    short_title: str = ""  # for a narrow column, if the title is too long
    node_title: str = ""  # for one node's value, if the title does not fit that

    @property
    def is_additive(self) -> bool:
        """Whether each node has a value, so that a module's value is the sum over its nodes."""
        return self.uses != WHOLE_MODEL

    @property
    def label(self) -> str:
        """The title, which says so if the metric is measured."""
        return f"{self.title} (measured)" if self.is_measured else self.title

    @property
    def heading(self) -> str:
        return self.short_title or self.label

    @property
    def node_label(self) -> str:
        return self.node_title or self.label

    @property
    def noun(self) -> str:
        """The title as it reads within a sentence."""
        noun = self.title if self.title[:2].isupper() else self.title[0].lower() + self.title[1:]
        return f"measured {noun}" if self.is_measured else noun


METRICS = {
    metric.name: metric
    for metric in (
        Metric("macs", "MACs", is_work=True),
        Metric("flops", "FLOPs", is_work=True),
        Metric("params", "Parameters", short_title="Params"),
        Metric("backward_macs", "Backward MACs", added_by="--train", is_work=True, short_title="Bwd MACs"),
        Metric("backward_flops", "Backward FLOPs", added_by="--train", is_work=True, short_title="Bwd FLOPs"),
        Metric("optimizer_flops", "Optimizer FLOPs", "", WHOLE_MODEL, added_by="--train"),
        Metric("trainable_params", "Trainable parameters", "", WHOLE_MODEL, added_by="--train"),
        Metric("nonzero_macs", "Nonzero MACs", added_by="--sparsity", is_work=True),
        Metric("nonzero_params", "Nonzero parameters", added_by="--sparsity", short_title="Nonzero params"),
        Metric("weight_bytes", "Weights", "bytes", WHOLE_MODEL),
        Metric("peak_activation_bytes", "Peak activations", "bytes", WHOLE_MODEL),
        Metric("arena_bytes", "Arena", "bytes", WHOLE_MODEL, added_by="--budget arena_bytes=N or memory_plan=True"),
        Metric("saved_bytes", "Saved activations", "bytes", added_by="--train", short_title="Saved"),
        Metric("gradient_bytes", "Gradients", "bytes", WHOLE_MODEL, added_by="--train"),
        Metric("optimizer_bytes", "Optimizer state", "bytes", WHOLE_MODEL, added_by="--train"),
        Metric("training_peak_bytes", "Peak in training", "bytes", WHOLE_MODEL, added_by="--train"),
        Metric("output_bytes", "Output size", "bytes", ("details", "metadata")),
        Metric("traffic_bytes", "Memory traffic", "bytes", ("totals", "details"), node_title="Traffic"),
        Metric("state_bytes", "State (KV cache)", "bytes", WHOLE_MODEL, is_hidden_if_zero=True),
        Metric(
            "seconds", "Time", "seconds", added_by="--measure", aliases=("time",), is_measured=True, short_title="Time"
        ),
        Metric("memory", "Activations written", "bytes", ("drawings",), node_title="Bytes out"),
    )
}


def metrics_for(*uses: Use) -> list[Metric]:
    """The metrics that have any of these uses, the optional ones included."""
    return [metric for metric in METRICS.values() if any(use in metric.uses for use in uses)]


def find_metric(name: str, *uses: Use, where: str = "") -> Metric:
    """The metric with this name or alias. A part of a name is never accepted, but it decides what is suggested."""
    by_name = {each: metric for metric in metrics_for(*uses) for each in (metric.name, *metric.aliases)}
    if name in by_name:
        return by_name[name]
    if name in METRICS and not METRICS[name].is_additive:
        raise UsageError(
            f"{name} is a figure of the whole model, and has no value for a module, operator or node",
            hint=f"Choose one of {', '.join(by_name)}",
        )
    containing = [each for each in by_name if str(name) in each]
    completions = [each for each in containing if not by_name[each].added_by] or containing
    raise no_such("total" if uses == WHOLE_MODEL else "metric", str(name), completions or by_name, where)
