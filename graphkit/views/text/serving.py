"""What `graphkit llm` says about a model: its sizes, its phases, and how it does on a device."""

from __future__ import annotations

from fractions import Fraction

from graphkit.errors import counted
from graphkit.serving.result import Fit, Serving
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table, facts
from graphkit.views.text.terminal import Terminal
from graphkit.views.units import duration, human

_PHASE_ROWS: list[tuple[Cell, str, str]] = [
    ("MACs", "macs", "macs"),
    (Name("in attention, dense", 1), "attention_macs", "macs"),
    (Name("left by masks", 2), "masked_attention_macs", "macs"),
    ("FLOPs", "flops", "flops"),
    ("Memory traffic", "traffic_bytes", "traffic_bytes"),
    ("Cache afterwards", "state_bytes", "state_bytes"),
]


class ServingReport(Serving):
    """A result that prints as its table."""

    def __str__(self) -> str:
        return Terminal.plain().render(serving_blocks(self))

    __repr__ = __str__


def serving_blocks(serving: Serving) -> list[Block]:
    workload = f"prompt {serving.prompt_tokens:,}, generate {serving.generated_tokens:,}, batch {serving.batch:,}"
    phases = serving.prefill, serving.decode, serving.generate
    rows = [[title, *(human(getattr(each, key), unit) for each in phases)] for title, key, unit in _PHASE_ROWS]
    blocks: list[Block] = [
        Paragraph(f"{serving.model}: {workload}, {serving.status}", "title"),
        facts(_model_rows(serving)),
        Table([Column("Phase", "name"), Column("Prefill"), Column("Decode step"), Column("Generation")], rows),
    ]
    if serving.device:
        blocks += [facts(_memory_rows(serving, serving.device)), *_time_blocks(serving.device)]
    blocks += [Paragraph(warning, "warning") for warning in serving.warnings]
    blocks.append(Paragraph("Assumptions:", "note"))
    return blocks + [Paragraph(each, "note", is_item=True) for each in serving.assumptions]


def _bytes(count: int) -> str:
    return human(count, "weight_bytes")


def _model_rows(serving: Serving) -> list[list[Cell]]:
    rows: list[list[Cell]] = [["Parameters", human(serving.params)]]
    if serving.active_params != serving.params:
        rows.append([Name("active for a token", 1), human(serving.active_params)])
    rows.append(
        ["Weights", _bytes(serving.weight_bytes) + (f" as {serving.weight_type}" if serving.weight_type else "")]
    )
    return rows + ([["Positions", f"{serving.position_limit:,}"]] if serving.position_limit else [])


def _memory_rows(serving: Serving, fit: Fit) -> list[list[Cell]]:
    where = fit.name if fit.devices == 1 else f"{fit.devices} x {fit.name}"
    verdict = "fits" if fit.fits else "does not fit"
    moment = "the prefill" if fit.fullest_phase == "prefill" else "the last step"
    prompt = _largest(fit.max_prompt, fit.max_prompt_limited_by, f"at batch {serving.batch:,}")
    if serving.position_limit and (fit.max_prompt is None or fit.max_prompt > serving.position_limit):
        prompt += f", but the model was made for {counted(serving.position_limit, 'position')}"
    rows: list[list[Cell]] = [
        [f"On {where}", f"{verdict}: {_bytes(fit.total_bytes)} of {_bytes(fit.memory_bytes)}, in {moment}"],
        [Name("weights", 1), _bytes(fit.weight_bytes)],
        [Name("cache", 1), _bytes(fit.state_bytes) + (f" as {serving.cache_type}" if serving.cache_type else "")],
        [Name("activations", 1), _bytes(fit.activation_bytes)],
    ]
    if fit.fullest_phase == "prefill":
        rows.append(["Decoding alone", _bytes(fit.decode_bytes)])
    batch = _largest(fit.max_batch, fit.max_batch_limited_by, f"at prompt {serving.prompt_tokens:,}")
    return [*rows, ["Longest prompt", prompt], ["Largest batch", batch]]


def _largest(size: int | None, limited_by: str, condition: str) -> str:
    if not size:
        return f"{'any' if size is None else 'none'} {condition}"
    return f"{size:,} {condition}" + (", where the model itself ends" if limited_by == "model" else "")


def _time_blocks(fit: Fit) -> list[Block]:
    times = {"First token": fit.prefill, "Each further token": fit.decode, "Generation": fit.generate}
    rows = [
        [
            title,
            duration(Fraction(time.seconds_lower_bound)),
            time.bound_by,
            duration(Fraction(time.fused_seconds_lower_bound)),
            time.fused_bound_by,
        ]
        for title, time in times.items()
    ]
    bound = Column("Bound by", "word")
    meaning = (
        "As written, every tensor goes through memory. Fully fused, only the weights and the cache move, and only "
        "the MACs that masks leave take time."
    )
    columns = [Column("Time ≥", "name"), Column("As written"), bound, Column("Fully fused"), bound]
    return [Table(columns, rows), Paragraph(meaning, "note")]
