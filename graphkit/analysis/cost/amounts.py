"""Numbers with SI prefixes, as a user writes them in an option."""

import re
from fractions import Fraction

from graphkit.errors import UsageError

_NUMBER = r"(\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(e[-+]?\d{1,2})?\s*"
_AMOUNT = re.compile(_NUMBER + r"(?:([kmgtpe])(i?))?(.*)")
_TIME = re.compile(_NUMBER + r"(?:([muµn]?)s)?")
_PER_SECOND = {"": 1, "m": 10**3, "u": 10**6, "µ": 10**6, "n": 10**9}


def parse_amount(text: str, units: tuple[str, ...], option: str, example: str) -> Fraction:
    """The exact value of `5G`, `1.5e9`, `4,096` or `512MiB`. `units` are what may follow the prefix."""
    match = _AMOUNT.fullmatch(re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", text.strip().lower()))
    if match is None or match[5] not in ("", *units):
        raise UsageError(f"{option} takes an amount such as {example}, not {text!r}")
    digits, exponent, prefix, is_binary, _ = match.groups("")
    power = "kmgtpe".index(prefix) + 1 if prefix else 0
    return Fraction(digits + exponent) * (1024 if is_binary else 1000) ** power


def parse_seconds(text: str, option: str) -> float:
    """The seconds in `0.2`, `0.2s`, `5ms` or `300us`."""
    match = _TIME.fullmatch(text.strip().lower())
    if match is None:
        raise UsageError(f"{option} takes a time such as 5ms or 0.2s, not {text!r}")
    digits, exponent, prefix = match.groups("")
    return float(Fraction(digits + exponent) / _PER_SECOND[prefix])
