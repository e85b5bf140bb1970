"""The list of devices, and the words for the rates that a model gets on one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkit.analysis.cost.device import COMPUTE_TYPES, Device
from graphkit.views.text.blocks import Block, Column, Paragraph, Table
from graphkit.views.units import scaled


def listed_types(devices: Sequence[Device]) -> list[str]:
    return [each for each in COMPUTE_TYPES if any(each in device.peak_flops for device in devices)]


def device_blocks(devices: Sequence[Device], sources: str) -> list[Block]:
    types = listed_types(devices)
    rows = [
        [
            device.name,
            *(f"{device.peak_flops[each] / 1e12:g}" if each in device.peak_flops else "-" for each in types),
            f"{device.bandwidth / 1e9:g}",
            f"{device.memory_bytes / 1e9:g}",
        ]
        for device in devices
    ]
    notes = [
        "Rates are dense TFLOP/s, without structured sparsity, and GB is 10^9 bytes. A dash means that the device "
        "lacks the type, or that no figure was found.",
        " ".join(f"{device.name}: {device.note}." for device in devices if device.note),
        sources,
    ]
    columns = [Column("Device", "name"), *map(Column, (*types, "GB/s", "GB"))]
    return [Table(columns, rows), *(Paragraph(note, "note") for note in notes if note)]


def rates_in_words(device: Device, types: Iterable[str]) -> list[str]:
    """Such as `65.0 TFLOP/s for float16`, with the type that stands in for one that the device lacks."""
    return [
        f"{scaled(device.rate(each), 'FLOP/s')} for {each}"
        + ("" if each in device.peak_flops else f" (the rate of {device.runs_as(each)}, as it has none for {each})")
        for each in types
    ]
