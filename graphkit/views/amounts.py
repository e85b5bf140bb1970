"""Numbers with SI prefixes, as a user writes them in an option."""

import re
from fractions import Fraction

from graphkit.errors import UsageError

_AMOUNT = re.compile(r"(\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(e[-+]?\d{1,2})?\s*(?:([kmgtpe])(i?))?(.*)")


def parse_amount(text: str, units: tuple[str, ...], option: str, example: str) -> Fraction:
    """`5G`, `1.5e9`, `4,096` or `512MiB`, exactly. `units` are what may follow the prefix."""
    match = _AMOUNT.fullmatch(re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", text.strip().lower()))
    if match is None or match[5] not in ("", *units):
        raise UsageError(f"{option} takes an amount such as {example}, not {text!r}")
    digits, exponent, prefix, is_binary, _ = match.groups("")
    power = "kmgtpe".index(prefix) + 1 if prefix else 0
    return Fraction(digits + exponent) * (1024 if is_binary else 1000) ** power
