"""What a summary says about a training step: forward beside backward, its memory, and whether that fits."""

from __future__ import annotations

from graphkit.analysis.cost.result import Costs
from graphkit.analysis.training.step import Fit, Setting
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table, facts
from graphkit.views.units import at_least, human

_MODES = {
    "train": "in train mode",
    "eval": "in eval mode, as it was given; call its train() first for dropout and batch statistics",
    "mixed": "with some of its modules in eval mode",
}
_LOSSES = {"model": "the model's own", "sum of outputs": "the sum of the floating-point outputs"}
_MEMORY = {
    "weights": "weight_bytes",
    "gradients": "gradient_bytes",
    "optimizer state": "optimizer_bytes",
    "saved activations": "saved_bytes",
}


def training_blocks(costs: Costs) -> list[Block]:
    if costs.training is None:
        return []
    setting, totals = costs.training.setting, costs.totals

    def work(*names: str) -> str:
        bound = at_least(any(map(costs.is_lower_bound, names)))
        return bound + human(sum(int(totals[name]) for name in names)) if names else "-"

    macs, flops = ("macs", "backward_macs"), ("flops", "backward_flops", "optimizer_flops")
    columns = [Column("Training step", "name"), *map(Column, ("Forward", "Backward", "Optimizer", "Total"))]
    rows: list[list[Cell]] = [
        ["MACs", *map(work, macs), work(), work(*macs)],
        ["FLOPs", *map(work, flops), work(*flops)],
    ]
    memory: list[list[Cell]] = [["Memory at the peak", _bytes(totals["training_peak_bytes"])]]
    memory += [[Name(label, 1), _bytes(totals[name])] for label, name in _MEMORY.items()]
    memory += _fit_rows(setting.fit) if setting.fit else []
    return [Table(columns, rows), facts(memory), Paragraph(_how_it_ran(setting), "note")]


def _bytes(amount: object) -> str:
    assert isinstance(amount, int)
    return human(amount, "weight_bytes")


def _fit_rows(fit: Fit) -> list[list[Cell]]:
    verdict = f"{'fits' if fit.fits else 'does not fit'}: {_bytes(fit.total_bytes)} of {_bytes(fit.memory_bytes)}"
    largest = _largest_batch(fit) + (f": {fit.why_unknown}" if fit.why_unknown else "")
    return [[f"On {fit.name}", verdict], ["Largest batch", largest]]


def fit_cells(costs: Costs) -> dict[str, str]:
    """Whether the step fits, by the headings of a table of several models. It is empty without a device."""
    fit = costs.training.setting.fit if costs.training else None
    return {"Fits": "yes" if fit.fits else "no", "Largest batch": _largest_batch(fit)} if fit else {}


def _largest_batch(fit: Fit) -> str:
    return "unknown" if fit.max_batch is None else f"{fit.max_batch:,}" if fit.max_batch else "none"


def _how_it_ran(setting: Setting) -> str:
    return (
        f"The model ran {_MODES[setting.mode]}. The loss is {_LOSSES[setting.loss]}, and the optimizer is "
        f"{setting.optimizer}. The parts do not add up to the peak: gradients grow as activations are freed, and "
        "temporaries come on top."
    )
