"""YAML files that people write by hand: forgiving of spelling, strict about ambiguity."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from graphkit.errors import UsageError, no_such
from graphkit.formats.text import read_text

MAX_BYTES = 1 << 20
MAX_ITEMS = 100_000  # with every alias spelled out
MAX_NESTING = 50


class _Loader(yaml.SafeLoader):
    """Reads plain values as YAML 1.2 does: `1e-4` is a number, and `y`, `no` and `1:2` are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _problem(f"it nests more than {MAX_NESTING} deep", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be plain text; put a value with braces in quotes", key.start_mark)
            if key.value in seen:
                raise _problem(f"the key {key.value!r} appears twice; keep one", key.start_mark)
            seen.add(key.value)
            if not key.tag.endswith(":merge"):
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?[0-9][0-9_]{0,200}",
    "float": r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=e))(e[-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$", re.I), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: int(node.value.replace("_", "")))


def read_yaml(path: Path) -> Any:
    text = read_text(path, MAX_BYTES).replace("\u00a0", " ")  # Text that is pasted from a web page has these.
    if fenced := re.fullmatch(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", text, re.DOTALL):  # It was copied from Markdown.
        text = fenced[1] + fenced[2]
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_size(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        has_tab = "\t" in "".join(text.splitlines()[line : line + 1])
        problem = "it has a tab, which YAML does not allow; use spaces" if has_tab else error.problem
        raise UsageError(f"{path}, line {line + 1}: {problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise UsageError(f"{path} is not a YAML text file: {str(error).splitlines()[0]}") from None


def normal(name: object) -> str:
    """Give `fold_constants`, `Fold-Constants` and `FoldConstants` one spelling."""
    return re.sub(r"[-_\s]", "", str(name)).lower()


def choose(name: object, choices: Iterable[str], kind: str, where: str = "") -> str:
    """The choice that `name` spells, in any letter case and with dashes or underscores."""
    by_spelling = {normal(choice): choice for choice in choices}
    if normal(name) not in by_spelling:
        raise no_such(kind, str(name), by_spelling.values(), where)
    return by_spelling[normal(name)]


def with_keys(mapping: object, keys: Iterable[str], kind: str, where: str) -> dict[str, Any]:
    """Respell each key of `mapping` as in `keys`. None is taken for an empty mapping."""
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise UsageError(f"{where}: expected `{kind}: value` pairs, not {str(mapping)[:60]!r}")
    keys = list(keys)
    result: dict[str, Any] = {}
    for name, value in mapping.items():
        key = choose(name, keys, kind, where)
        if key in result:
            raise UsageError(f"{where}: the {kind} {key!r} appears twice; keep one")
        result[key] = value
    return result


def _problem(text: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _check_size(root: yaml.Node) -> None:
    pending, count = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        count += 1
        if count + len(pending) > MAX_ITEMS or depth > MAX_NESTING:
            limit = f"more than {MAX_ITEMS:,} items or {MAX_NESTING} levels"
            raise _problem(f"with its aliases spelled out it has {limit}", node.start_mark)
        if isinstance(node, yaml.MappingNode):
            pending += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
