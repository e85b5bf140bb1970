"""Works out the named sizes from the formulas and shapes that a user gives."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from graphkit.errors import UsageError
from graphkit.ir import Value
from graphkit.symbolic import Dim, Symbol, parse, read_syntax, symbols_of, variable


class Substitution:
    """Evaluates formulas with some names bound."""

    def __init__(self, bindings: dict[str, str]) -> None:
        self.bindings = bindings
        self.known: dict[str, Dim] = {}
        self.open: list[str] = []
        self.rebound = cache(self._rebound)

    def size(self, formula: str) -> Dim:
        return parse(formula, self.lookup)

    def _rebound(self, formula: str) -> Dim | None:
        """The formula's value, or None if it has no bound name."""
        return self.size(formula) if self.bindings.keys() & read_syntax(formula).names() else None

    def lookup(self, name: str) -> Dim:
        if name in self.open:
            raise UsageError(f"the sizes {', '.join(self.open)} are defined by one another")
        if name not in self.known:
            self.open.append(name)
            self.known[name] = self.size(self.bindings[name]) if name in self.bindings else variable(Symbol(name))
            self.open.pop()
        return self.known[name]


def solve_names(
    formulas: Mapping[Value, list[str] | None],
    wanted: Mapping[Value, Sequence[str]],
    bindings: dict[str, str],
    warn: Callable[[str], None],
) -> bool:
    """Add to `bindings` the names that the wanted shapes settle. Returns whether a shape contradicts the file."""
    is_stale, equations = False, []
    for value, sizes in wanted.items():
        declared = formulas.get(value)
        if declared is None:
            continue
        if len(declared) != len(sizes):
            stored = f"the input {value.name!r} is [{', '.join(declared)}]"
            raise UsageError(f"{stored}, so its shape needs {len(declared)} sizes, not {len(sizes)}")
        pairs = [(old, new) for old, new in zip(declared, sizes, strict=True) if old != new]
        equations += [(old, new) for old, new in pairs if not old.isdigit()]
        if any(old.isdigit() for old, _ in pairs):
            is_stale = True
            message = f"the input {value.name!r} is stored as [{', '.join(declared)}]; using [{', '.join(sizes)}]"
            warn(message)
    explicit, new_names = set(bindings), {n for _, new in equations for n in read_syntax(new).names()}
    for old, new in sorted(equations, key=lambda equation: not equation[0].isidentifier()):
        known = Substitution(bindings)
        rest = known.size(old) - known.size(new)
        unbound = [symbol for symbol in symbols_of([known.size(old)]) if symbol.name not in new_names]
        if len(unbound) == 1 and unbound[0] not in symbols_of([rest - variable(unbound[0])]):
            bindings[unbound[0].name] = str(variable(unbound[0]) - rest)
        elif isinstance(rest, int) and rest:
            if old in explicit:
                raise UsageError(f"the size {old!r} is given as {bindings[old]}, but as {new} in a shape")
            is_stale = True
            message = f"the model names several sizes {old!r}, but they are given as {known.size(old)} and as {new}"
            warn(message)
    return is_stale
