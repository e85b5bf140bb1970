"""Reads the entries of a YAML operator file, and finds the mistakes that show without a model."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from graphkit.errors import GraphkitWarning, UsageError, no_such
from graphkit.formats.op_files.aliases import Key, SameAs
from graphkit.formats.op_files.declared import Declared, Pattern, SizeMatch
from graphkit.formats.op_files.expression import ATTRIBUTE, Expression
from graphkit.formats.yaml_file import choose, normal, read_yaml, with_keys
from graphkit.ir import dtypes
from graphkit.ir.node import encode_attribute
from graphkit.ops import Operator

ANY_SIZE = "_"
MAX_RANK = 64

_OF_ANY_ENTRY = ("op", "domain", "attrs", "same_as")
_OF_DECLARATIONS = ("inputs", "outputs", "dtypes", "macs", "flops", "settings", "quantized")
_GAPS = ("...", "\N{HORIZONTAL ELLIPSIS}")


def read_entries(path: Path) -> dict[Key, Operator | SameAs]:
    content = read_yaml(path)
    entries = content if isinstance(content, list) else with_keys(content, ["ops"], "key", str(path)).get("ops")
    if not isinstance(entries, list):
        raise UsageError(f"{path}, key 'ops': expected a list of operators, each starting with `- op: NAME`")
    defined: dict[Key, Operator | SameAs] = {}
    for number, entry in enumerate(entries, 1):
        where = f"{path}, {_title(entry, number)}"
        fields = with_keys(entry, (*_OF_ANY_ENTRY, *_OF_DECLARATIONS), "key", where)
        keys = _keys(fields, where)
        operator = _same_as(fields, where) if "same_as" in fields else _declaration(fields, where)
        for key in keys:
            if key in defined:
                raise UsageError(f"{where}, key 'op': {key[1]!r} is declared twice; keep one")
            defined[key] = operator
    return defined


def _title(entry: object, number: int) -> str:
    given = [value for key, value in entry.items() if normal(key) == "op"] if isinstance(entry, Mapping) else []
    names = given[0] if given and isinstance(given[0], list) else given
    return f"operator {', '.join(map(repr, names))[:120]}" if names and all(names) else f"entry {number}"


def _names(given: object, where: str) -> list[str]:
    names: list[Any] = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        found = "nothing" if given is None else repr(str(given)[:60])
        raise UsageError(f"{where}: expected a name or a list of names, not {found}")
    return names


def _keys(fields: Mapping[str, Any], where: str) -> list[Key]:
    """An operator's name may carry its domain, as messages write it: `acme::BlockMix`."""
    domains = [None] if fields.get("domain") is None else _names(fields["domain"], f"{where}, key 'domain'")
    keys: list[Key] = []
    for text in _names(fields.get("op"), f"{where}, key 'op'"):
        prefix, _, name = text.rpartition("::") if domains == [None] else ("", "", text)
        if not name or ("," in name and domains != [""]):
            raise UsageError(f"{where}, key 'op': {text!r} is not a valid name; write several as [First, Second]")
        keys += [("" if domain == "ai.onnx" else domain, name) for domain in ([prefix] if prefix else domains)]
    return keys


def _mapping(fields: Mapping[str, Any], key: str, where: str, example: str) -> dict[str, Any]:
    given = {} if fields.get(key) is None else fields[key]
    if not isinstance(given, dict):
        raise UsageError(f"{where}, key {key!r}: expected pairs such as {example}, not {str(given)[:60]!r}")
    return given


def _defaults(fields: Mapping[str, Any], where: str) -> dict[str, Any]:
    attrs = _mapping(fields, "attrs", where, "{axis: 1}")
    for name, value in attrs.items():
        try:
            encode_attribute(name, None if isinstance(value, dict) else value)
        except (TypeError, ValueError):
            raise UsageError(f"{where}, key 'attrs': {name!r} must be a number, a text or a list of those") from None
    return attrs


def _same_as(fields: Mapping[str, Any], where: str) -> SameAs:
    for key in _OF_DECLARATIONS:
        if key in fields:
            raise UsageError(f"{where}, key {key!r}: `same_as` gives the shapes and the cost already; keep one of them")
    target = fields["same_as"]
    if not isinstance(target, str) or not target.strip():
        raise UsageError(f"{where}, key 'same_as': expected an operator, such as Relu or com.microsoft::Gelu")
    return SameAs(f"{where}, key 'same_as'", target.strip(), _defaults(fields, where))


def _declaration(fields: Mapping[str, Any], where: str) -> Declared:
    at = {key: f"{where}, key {key!r}" for key in _OF_DECLARATIONS}
    given_inputs = _mapping(fields, "inputs", where, "{x: [..., D]}")
    given_outputs = _mapping(fields, "outputs", where, "{y: [..., D]}")
    if not given_outputs:
        raise UsageError(f"{at['outputs']}: it is missing; list each output, as {{y: [..., D]}}, or use `same_as`")
    if shared := [name for name in given_outputs if name in given_inputs]:
        raise UsageError(f"{at['outputs']}: {shared[0]!r} names an input already; choose another name")
    inputs = {name: _pattern(given, name, at["inputs"]) for name, given in given_inputs.items()}
    matches = _matches(inputs, [*inputs, *given_outputs])
    sizes = [match.binds for match in matches if match.binds]
    outputs = {name: _output(given, name, inputs, sizes, at["outputs"]) for name, given in given_outputs.items()}
    costs = {key: Expression(fields[key], at[key]) for key in ("macs", "flops") if fields.get(key) is not None}
    if "flops" in costs and "macs" not in fields:
        warnings.warn(f"{at['macs']}: it is missing, so none of the `flops` are MACs", GraphkitWarning, stacklevel=1)
        costs["macs"] = Expression(0, at["macs"])
    for formula in costs.values():
        formula.check(sizes, [*inputs, *outputs])
    types = _dtypes(_mapping(fields, "dtypes", where, "{y: float16}"), inputs, outputs, at["dtypes"])
    defaults = _defaults(fields, where)
    declared = Declared(where, inputs, matches, outputs, types, defaults, costs.get("macs"), costs.get("flops"))
    declared.settings = _positions(fields.get("settings"), list(inputs), at["settings"])
    declared.quantized = _positions(fields.get("quantized"), list(inputs), at["quantized"])
    return declared


def _pattern(given: object, name: str, where: str) -> Pattern | None:
    if given is None:
        return None
    if not isinstance(given, list) or len(given) > MAX_RANK:
        problem = f"the shape of {name!r} must be a list of up to {MAX_RANK} sizes, such as [..., D]"
        raise UsageError(f"{where}: {problem}, not {str(given)[:60]!r}")
    gaps = [position for position, size in enumerate(given) if size in _GAPS]
    if len(gaps) > 1:
        raise UsageError(f"{where}: the shape of {name!r} may have only one `...`")
    return Pattern([Expression(size, where) for size in given if size not in _GAPS], gaps[0] if gaps else None)


def _matches(inputs: Mapping[str, Pattern | None], tensors: Collection[str]) -> list[SizeMatch]:
    """The order in which to match the inputs' sizes: plain names first, then formulas from left to right."""
    written = [
        (name, position, formula)
        for name, pattern in inputs.items()
        for position, formula in enumerate(pattern.sizes if pattern else ())
        if formula.text != ANY_SIZE
    ]
    matches: list[SizeMatch] = []
    bound: dict[str, None] = {}
    for name, position, formula in sorted(written, key=lambda each: each[2].names != [each[2].text]):
        if formula.text in tensors:
            raise UsageError(f"{formula.where}: {formula.text!r} names both a size and a tensor; rename one")
        new = [each for each in formula.names if each not in bound and each not in tensors and "." not in each]
        if new and (len(new) > 1 or not formula.is_linear_in(new[0])):
            problem = f"{formula.text} does not determine {' and '.join(new)}"
            raise UsageError(f"{formula.where}: {problem}; give this axis one name, or use {ATTRIBUTE}NAME in it")
        bound.update(dict.fromkeys(new))
        formula.check(bound, inputs)
        matches.append(SizeMatch(name, position, new[0] if new else None))
    return matches


def _output(
    given: object, name: str, inputs: Mapping[str, Pattern | None], sizes: Collection[str], where: str
) -> Pattern | str | None:
    if isinstance(given, str) and given in inputs:
        return given
    pattern = _pattern(given, name, where)
    if pattern is not None:
        if pattern.gap is not None and all(each is None or each.gap is None for each in inputs.values()):
            raise UsageError(f"{where}: {name!r} has `...`, but no input has")
        for formula in pattern.sizes:
            formula.check(sizes, inputs, may_depend_on_data=True)
    return pattern


def _dtypes(
    given: Mapping[str, object], inputs: Collection[str], outputs: Collection[str], where: str
) -> dict[str, int | str]:
    types: dict[str, int | str] = {}
    for name, text in given.items():
        if name not in outputs:
            raise no_such("output", name, outputs, where)
        is_input = isinstance(text, str) and text in inputs
        types[name] = str(text) if is_input else dtypes.BY_NAME[choose(text, dtypes.BY_NAME, "type", where)]
    return types


def _positions(given: object, inputs: list[str], where: str) -> list[int]:
    names = _names(given, where) if given else []
    for name in names:
        if name not in inputs:
            raise no_such("input", name, inputs, where)
    return [inputs.index(name) for name in names]
