"""Readers for the options of passes. Each raises ValueError with what it expects."""

import re
from math import isfinite

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def flag(given: object) -> bool:
    word = str(given).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return word in ("true", "yes", "on", "1")


def number(given: object) -> float:
    try:
        result = float(str(given))
    except ValueError:
        result = -1
    if not isfinite(result) or result < 0:
        raise ValueError("a number that is not negative")
    return result


def whole_number(given: object) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}(\.0*)?\s*", str(given)):
        raise ValueError("a whole number")
    return int(str(given).partition(".")[0])


def byte_count(given: object) -> int:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*(?:e\+?[0-9]{1,2})?)\s*(?:([kmgt])(i?))?b?", str(given).strip().lower())
    if not match or not isfinite(float(match[1])):
        raise ValueError("a number of bytes, such as 4096, 64KiB or 1MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])


def text(given: object) -> str:
    if not isinstance(given, str | int) or isinstance(given, bool):
        raise ValueError("text")
    return str(given)


def names(given: object) -> tuple[str, ...]:
    """One name, or a list of them."""
    try:
        return tuple(map(text, given if isinstance(given, list | tuple) else [given]))
    except ValueError:
        raise ValueError("a name or a list of names") from None
