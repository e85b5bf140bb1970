"""Integer polynomials over atoms, kept in one canonical form.

Expressions are interned, so `==` is identity and costs nothing. Whatever simplifies to a constant
is a plain `int`: static models never meet this module.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import gcd, inf, prod
from operator import attrgetter
from typing import TypeAlias
from weakref import WeakValueDictionary

from graphkit.errors import Unknown
from graphkit.symbolic.atoms import Atom, Bound, Extreme, Origin, Quotient, Symbol
from graphkit.symbolic.text import format_expr

__all__ = ["Origin", "Symbol"]

MAX_LENGTH = 20_000  # symbols in one written-out product, quotient, min or max
MAX_EXPONENT = 64
_PROOF_STEPS = 60
_FEW_OPTIONS = 6  # Past this, the options of one `min` or `max` are not compared with each other again.

Monomial = tuple[Atom, ...]
Terms = dict[Monomial, int]

_age = attrgetter("serial")
_expressions: WeakValueDictionary[object, Expr] = WeakValueDictionary()
_atoms: WeakValueDictionary[object, Atom] = WeakValueDictionary()


class Expr:
    """A formula with Python's integer arithmetic. `<` and its kin raise Unknown unless provable."""

    __slots__ = ("__weakref__", "length", "symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _rank(term[0]), reverse=True))
        atoms = [atom for monomial in terms for atom in monomial]
        self.symbols: frozenset[Symbol] = frozenset().union(*(atom.symbols for atom in atoms))
        self.length: int = sum(atom.length for atom in atoms)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _DIMS) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _DIMS) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return _subtract(self, other) if isinstance(other, _DIMS) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide(self, other) if isinstance(other, _DIMS) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __pow__(self, exponent: int) -> Dim:
        if not isinstance(exponent, int) or not 0 <= exponent <= MAX_EXPONENT:
            raise Unknown(f"an exponent must be an integer from 0 to {MAX_EXPONENT}")
        return prod([self] * exponent)

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __le__(self, other: Dim) -> bool:
        if at_most(self, other):
            return True
        if at_most(other + 1, self):
            return False
        raise Unknown(f"it depends on whether {self} exceeds {other}")

    def __lt__(self, other: Dim) -> bool:
        return self <= other - 1

    def __gt__(self, other: Dim) -> bool:
        return not self <= other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __index__(self) -> int:
        raise Unknown(f"it needs a number where there is the formula {self}")

    def __repr__(self) -> str:
        return format_expr(self)

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _restored, (list(self.terms.items()),)


Dim: TypeAlias = int | Expr
_DIMS = (int, Expr)


def variable(atom: Atom) -> Expr:
    """The expression that is just this symbol or other atom."""
    expr = _build({(atom,): 1})
    assert isinstance(expr, Expr)
    return expr


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol, if `dim` is a bare one."""
    atom = _as_atom(dim)
    return atom if isinstance(atom, Symbol) else None


def symbols_of(dims: Iterable[Dim | float | None]) -> list[Symbol]:
    """The symbols in any of `dims`, oldest first."""
    found: set[Symbol] = set()
    for dim in dims:
        if isinstance(dim, Expr):
            found |= dim.symbols
    return sorted(found, key=_age)


def total(dims: Iterable[Dim]) -> Dim:
    """`sum`, in time linear in the number of terms."""
    constant = 0
    repeats: dict[Expr, int] = {}  # Equal layers have equal counts.
    for dim in dims:
        if isinstance(dim, Expr):
            repeats[dim] = repeats.get(dim, 0) + 1
        else:
            constant += dim
    if not repeats:
        return constant
    terms: Terms = {}
    for formula, times in repeats.items():
        for monomial, coefficient in formula.terms.items():
            terms[monomial] = terms.get(monomial, 0) + times * coefficient
    terms[()] = terms.get((), 0) + constant
    return _build(terms)


def ceil_div(numerator: Dim, denominator: Dim) -> Dim:
    return -(-numerator // denominator)


def maximum(*options: Dim, prune: bool = True) -> Dim:
    return _extreme(options, is_max=True, prune=prune)


def minimum(*options: Dim) -> Dim:
    return _extreme(options, is_max=False, prune=True)


def bounds(dim: Dim) -> tuple[Bound, Bound]:
    """An interval that holds every value of `dim`."""
    if not isinstance(dim, Expr):
        return dim, dim
    low: Bound = 0
    high: Bound = 0
    for monomial, coefficient in dim.terms.items():
        span: tuple[Bound, Bound] = (coefficient, coefficient)
        for atom in monomial:
            corners = [_times(a, b) for a in span for b in (atom.low, atom.high)]
            span = (min(corners), max(corners))
        low = -inf if -inf in (low, span[0]) else low + span[0]
        high = inf if inf in (high, span[1]) else high + span[1]
    return low, high


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` can be proved for every value of the symbols. False means only that no proof was found."""
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return a <= b
    try:
        return _never_negative(b - a, [_PROOF_STEPS])
    except Unknown:
        return False


def assume_at_least(dim: Dim, low: int) -> None:
    """Narrow the symbols of `dim`, knowing that it is never below `low`."""
    if not isinstance(dim, Expr):
        return
    varying = [term for term in dim.terms.items() if term[0]]
    monomial, coefficient = varying[0]
    if len(varying) > 1 or len(monomial) > 1 or coefficient < 0:
        return
    atom = monomial[0]
    least = -((dim.terms.get((), 0) - low) // coefficient)
    if atom.low < least <= atom.high:
        atom.low = least
        if isinstance(atom, Quotient) and isinstance(atom.denominator, int):
            assume_at_least(atom.numerator, least * atom.denominator)


def substituter(replacements: Mapping[Symbol, Dim]) -> Callable[[Dim], Dim]:
    """A function that puts values in the place of symbols, and remembers its results."""
    done: dict[Expr | Atom, Dim] = dict(replacements.items())
    replaced = frozenset(replacements)

    def of_atom(atom: Atom) -> Dim:
        if atom not in done:
            if isinstance(atom, Quotient):
                done[atom] = of_dim(atom.numerator) // of_dim(atom.denominator)
            elif isinstance(atom, Extreme):
                done[atom] = _extreme(map(of_dim, atom.options), is_max=atom.is_max, prune=True)
            else:
                done[atom] = variable(atom)
        return done[atom]

    def of_dim(dim: Dim) -> Dim:
        if not isinstance(dim, Expr) or dim.symbols.isdisjoint(replaced):
            return dim
        if dim not in done:
            done[dim] = total(prod(map(of_atom, atoms), start=k) for atoms, k in dim.terms.items())
        return done[dim]

    return of_dim


def _restored(terms: list[tuple[Monomial, int]]) -> Dim:
    """Intern an unpickled expression."""
    return _build({tuple(sorted(monomial, key=_age)): coefficient for monomial, coefficient in terms})


def restored_quotient(serial: int | Fraction, low: Bound, high: Bound, numerator: Dim, denominator: Dim) -> Atom:
    """Intern an unpickled quotient."""
    atom = _atoms[numerator, denominator] = Quotient(low, high, *_contents((numerator, denominator)))
    atom.numerator, atom.denominator = numerator, denominator
    atom.restore_age(serial)
    return atom


def restored_extreme(serial: int | Fraction, low: Bound, high: Bound, is_max: bool, options: tuple[Dim, ...]) -> Atom:
    """Intern an unpickled `min` or `max`."""
    atom = _atoms[is_max, frozenset(options)] = Extreme(low, high, *_contents(options))
    atom.is_max, atom.options = is_max, options
    atom.restore_age(serial)
    return atom


def _rank(monomial: Monomial) -> tuple[int, list[int | Fraction]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def _times(a: Bound, b: Bound) -> Bound:
    if a == 0 or b == 0:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        return inf if (a > 0) == (b > 0) else -inf
    return a * b


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def _as_atom(dim: Dim) -> Atom | None:
    if isinstance(dim, Expr) and len(dim.terms) == 1:
        ((monomial, coefficient),) = dim.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def _build(terms: Terms) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    key = frozenset(terms.items())
    expr = _expressions.get(key)
    if expr is None:
        expr = _expressions[key] = Expr(terms)
    return expr


@lru_cache(maxsize=2048)
def _add(a: Expr, b: Dim) -> Dim:
    return total((a, b))


@lru_cache(maxsize=2048)
def _subtract(a: Expr, b: Dim) -> Dim:
    return total((a, -b))


@lru_cache(maxsize=2048)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, Expr):
        check_length(a.length * len(b.terms) + b.length * len(a.terms))
    terms: Terms = {}
    for left, j in a.terms.items():
        for right, k in _terms(b).items():
            # A factor that is 0 or 1 equals its own square.
            new = [atom for atom in right if not (atom.low == 0 and atom.high == 1 and atom in left)]
            monomial = tuple(sorted((*left, *new), key=_age))
            terms[monomial] = terms.get(monomial, 0) + j * k
    return _build(terms)


def check_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise Unknown(f"its formula would hold more than {MAX_LENGTH:,} symbols; give input shapes")


@lru_cache(maxsize=2048)
def _divide(numerator: Dim, denominator: Dim) -> Dim:
    if isinstance(denominator, Expr):
        return _divide_by_formula(numerator, denominator)
    if not isinstance(numerator, Expr):
        return numerator // denominator
    if denominator < 0:
        return _divide(-numerator, -denominator)
    whole = {m: k // denominator for m, k in numerator.terms.items() if not m or k % denominator == 0}
    rest = numerator - _build(whole) * denominator
    return _build(whole) + (_divide_rest(rest, denominator) if isinstance(rest, Expr) else 0)


def _divide_rest(rest: Expr, denominator: int) -> Dim:
    """`rest` has no term that the denominator divides, and a constant below the denominator."""
    low, high = bounds(rest)
    if isinstance(low, int) and isinstance(high, int) and low // denominator == high // denominator:
        return low // denominator
    if next(iter(rest.terms.values())) < 0:
        return -((denominator - 1 - rest) // denominator)
    common = gcd(denominator, *(k for monomial, k in rest.terms.items() if monomial))
    if common > 1:
        return _build({m: k // common for m, k in rest.terms.items()}) // (denominator // common)
    for monomial, coefficient in rest.terms.items():
        inner = monomial[0] if len(monomial) == 1 and coefficient == 1 else None
        if isinstance(inner, Quotient) and isinstance(inner.denominator, int):
            outside = (rest - variable(inner)) * inner.denominator
            return (inner.numerator + outside) // (inner.denominator * denominator)
    low, high = (b // denominator if isinstance(b, int) else b for b in (low, high))
    return _quotient(rest, denominator, low, high)


def _divide_by_formula(numerator: Dim, denominator: Expr) -> Dim:
    exact = _exact_quotient(numerator, denominator)
    if exact is not None:
        return exact
    common = _common_factor([*_terms(numerator).items(), *denominator.terms.items()])
    if common != 1:
        top, bottom = _exact_quotient(numerator, common), _exact_quotient(denominator, common)
        assert top is not None and bottom is not None
        return top // bottom
    low, high = bounds(numerator)
    if low >= 0 and bounds(denominator)[0] >= 0:
        return _quotient(numerator, denominator, 0, high)
    return _quotient(numerator, denominator, -inf, inf)


def equation_sides(gap: Expr) -> tuple[Dim, Dim]:
    """Those of `gap == 0`, without minus signs or common factors. A lone term loses only its coefficient."""
    common = _common_factor([*gap.terms.items()]) if len(gap.terms) > 1 else gcd(*gap.terms.values())
    reduced = gap // common
    positive = _build({monomial: k for monomial, k in _terms(reduced).items() if k > 0})
    return positive, positive - reduced


def _common_factor(terms: list[tuple[Monomial, int]]) -> Dim:
    shared = terms[0][0]
    for monomial, _ in terms:
        shared = _without(shared, _without(shared, monomial))
    return _build({shared: gcd(*(k for _, k in terms))})


def _without(monomial: Monomial, factors: Monomial) -> Monomial:
    rest = list(monomial)
    for atom in factors:
        if atom in rest:
            rest.remove(atom)
    return tuple(rest)


def _exact_quotient(numerator: Dim, denominator: Dim) -> Dim | None:
    """Long division of polynomials; None if it leaves a remainder."""
    lead, lead_coefficient = next(iter(_terms(denominator).items()))
    quotient: Dim = 0
    for _ in range(4 * len(_terms(numerator)) + 4):
        if numerator == 0:
            return quotient
        monomial, coefficient = next(iter(_terms(numerator).items()))
        rest = _without(monomial, lead)
        if coefficient % lead_coefficient or len(rest) + len(lead) != len(monomial):
            return None
        step = _build({rest: coefficient // lead_coefficient})
        quotient += step
        numerator -= step * denominator
    return None


def _quotient(numerator: Dim, denominator: Dim, low: Bound, high: Bound) -> Expr:
    atom = _atoms.get((numerator, denominator))
    if atom is None:
        atom = _atoms[numerator, denominator] = Quotient(low, high, *_contents((numerator, denominator)))
        atom.numerator, atom.denominator = numerator, denominator
    return variable(atom)


def _contents(parts: Iterable[Dim]) -> tuple[frozenset[Symbol], int]:
    formulas = [part for part in parts if isinstance(part, Expr)]
    # Each level of nesting weighs 200, which keeps formulas within Python's limit on parentheses.
    length = sum(formula.length for formula in formulas) + 200 * any(map(_is_nested, formulas))
    check_length(length)
    return frozenset().union(*(formula.symbols for formula in formulas)), length


def _is_nested(expr: Expr) -> bool:
    return any(atom.length > 100 for monomial in expr.terms for atom in monomial)


def _extreme(options: Iterable[Dim], *, is_max: bool, prune: bool) -> Dim:
    groups: list[tuple[Dim, ...]] = []
    for option in options:
        atom = _as_atom(option)
        inner = atom.options if isinstance(atom, Extreme) and atom.is_max == is_max else (option,)
        groups += [inner] if len(inner) > _FEW_OPTIONS else zip(inner)
    grouped = {option for group in groups if len(group) > 1 for option in group}
    groups = [group for group in groups if len(group) > 1 or group[0] not in grouped]
    pick = max if is_max else min
    if not any(isinstance(option, Expr) for group in groups for option in group):
        return pick(option for group in groups for option in group)

    def beats(a: Dim, b: Dim) -> bool:
        return at_most(b, a) if is_max else at_most(a, b)

    free = {option for group in groups for option in group if _is_free(option)}

    def rivals(option: Dim, others: list[Dim]) -> list[Dim]:
        return [] if not prune else [other for other in others if other not in free] if option in free else others

    kept: list[Dim] = []
    seen: set[Dim] = set()
    for group in groups:
        new = [each for each in group if each not in seen and not any(beats(r, each) for r in rivals(each, kept))]
        beaten = {other for option in new for other in rivals(option, kept) if beats(option, other)}
        kept = [other for other in kept if other not in beaten] + new
        seen.update(group)
    if len(kept) == 1:
        return kept[0]
    key = (is_max, frozenset(kept))
    atom = _atoms.get(key)
    if atom is None:
        lows, highs = zip(*map(bounds, kept), strict=True)
        atom = _atoms[key] = Extreme(pick(lows), pick(highs), *_contents(kept))
        atom.is_max, atom.options = is_max, tuple(kept)
    return variable(atom)


def _is_free(dim: Dim) -> bool:
    """Whether it is a symbol without an upper bound. Of two such symbols, neither can be proved to be the larger."""
    symbol = as_symbol(dim)
    return symbol is not None and symbol.high == inf and symbol.limit is None


def _never_negative(dim: Dim, steps: list[int]) -> bool:
    """Try to prove `dim >= 0`: write it as `slope * atom + rest`, and put the atom's worst case in its place."""
    low, high = bounds(dim)
    steps[0] -= 1
    if low >= 0 or high < 0 or steps[0] < 0 or not isinstance(dim, Expr):
        return low >= 0
    atom = max((atom for monomial in dim.terms for atom in monomial), key=_age)
    slope = _build({_without(m, (atom,)): k for m, k in dim.terms.items() if atom in m})
    rest = _build({m: k for m, k in dim.terms.items() if atom not in m})

    def holds_at(value: Dim | Bound | None) -> bool:
        return isinstance(value, int | Expr) and _never_negative(slope * value + rest, steps)

    rising = _never_negative(slope, steps)
    if not rising and not _never_negative(-slope, steps):
        return holds_at(atom.low) and holds_at(atom.high)
    if isinstance(atom, Extreme) and (any if atom.is_max == rising else all)(map(holds_at, atom.options)):
        return True
    if isinstance(atom, Quotient) and isinstance(d := atom.denominator, int):
        scaled = atom.numerator - (d - 1) * rising
        if _never_negative(slope * scaled + rest * d + d - 1, steps):
            return True
    if isinstance(atom, Symbol) and not rising and holds_at(atom.limit):
        return True
    return holds_at(atom.low if rising else atom.high)
