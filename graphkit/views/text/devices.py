"""The list of devices."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.analysis.cost.device import COMPUTE_TYPES, Device
from graphkit.views.text.blocks import Block, Column, Paragraph, Table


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
