"""Operators that users define, in YAML or Python files."""

from collections.abc import Sequence
from pathlib import Path

from graphkit.errors import UsageError
from graphkit.formats.op_files.aliases import Key, SameAs, resolve_aliases
from graphkit.formats.op_files.entries import read_entries
from graphkit.formats.op_files.guarded import guard
from graphkit.formats.python_file import run_file
from graphkit.ops import Operator
from graphkit.ops.registry import Table, collecting


def load_operators(paths: Sequence[Path]) -> Table:
    """The operators that these files define, in a table of their own. A later file overrides an earlier one."""
    defined: dict[Key, Operator | SameAs] = {}
    for path in paths:
        defined.update(_run_python(path) if path.suffix.lower() == ".py" else read_entries(path))
    return resolve_aliases(defined)


def _run_python(path: Path) -> Table:
    table: Table = {}
    with collecting(table):
        run_file(path)
    if not table:
        raise UsageError(f"{path} defines no operator", hint="Mark one with @graphkit.decomposition or @graphkit.op")
    for operator in table.values():
        guard(operator, path)
    return table
