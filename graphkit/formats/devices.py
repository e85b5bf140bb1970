"""Reads devices: those that graphkit ships, and a user's own from a YAML file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from graphkit.analysis.cost.amounts import parse_amount
from graphkit.analysis.cost.device import COMPUTE_TYPES, Device
from graphkit.analysis.cost.roofline import parse_bandwidth, parse_peak_flops
from graphkit.errors import UsageError, no_such
from graphkit.formats.yaml_file import normal, read_yaml, with_keys

DeviceSource = str | PathLike[str] | Device

_REQUIRED = ("peak_flops", "bandwidth", "memory")
_EXAMPLE = "Write, for example, `peak_flops: {float32: 19.5T, float16: 312T}`, `bandwidth: 1555GB/s` and `memory: 40GB`"
_SHORT_NAMES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8"}


@cache
def _shipped() -> dict[str, Any]:
    return read_yaml(Path(__file__).with_suffix(".yaml"))


def devices() -> dict[str, Device]:
    """The devices that graphkit knows, by name."""
    return {each["name"]: _device(each, each["name"], each["name"]) for each in _shipped()["devices"]}


def sources() -> str:
    """Where the figures of the shipped devices come from."""
    return _shipped()["sources"]


def find_device(source: DeviceSource) -> Device:
    """The device of this name, or the one that this YAML file describes."""
    if isinstance(source, Device):
        return source
    known, path = devices(), Path(source)
    for name, device in known.items():
        if isinstance(source, str) and normal(name) == normal(source):
            return device
    if path.is_file() or path.suffix.lower() in (".yaml", ".yml"):
        return _device(read_yaml(path), path.stem, str(path))
    raise no_such("device", str(source), known)


def _device(content: object, name: str, where: str) -> Device:
    fields = with_keys(content, ("name", "note", *_REQUIRED), "key", where)
    if missing := [key for key in _REQUIRED if fields.get(key) in (None, {})]:
        raise UsageError(f"{where}: the device has no {missing[0]}", hint=_EXAMPLE)
    rates = fields["peak_flops"]
    if not isinstance(rates, Mapping):
        rates = dict.fromkeys(COMPUTE_TYPES, rates)
    rates = with_keys(rates, (*COMPUTE_TYPES, *_SHORT_NAMES), "type", where)
    memory = int(parse_amount(str(fields["memory"]), ("b",), f"{where}: memory", "80GB or 24GiB"))
    if memory < 1:
        raise UsageError(f"{where}: memory must be at least one byte", hint=_EXAMPLE)
    return Device(
        str(fields.get("name") or name),
        {_SHORT_NAMES.get(key, key): parse_peak_flops(str(rate), f"{where}: {key}") for key, rate in rates.items()},
        parse_bandwidth(str(fields["bandwidth"]), f"{where}: bandwidth"),
        memory,
        str(fields.get("note") or ""),
    )
