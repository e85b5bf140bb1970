"""GELU in both of its forms, with the factors in any order.

before: 0.5 * x * (1 + Erf(x / sqrt(2)))     0.5 * x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))
after:  Gelu(x)                              Gelu(x, approximate="tanh")
"""

from math import pi, sqrt

from graphkit.ir import Node, Value
from graphkit.passes.fusion.algebra import ARITHMETIC, Expansion, constant, is_close, monomial, times
from graphkit.passes.fusion.draft import Draft, Lookalike, Shared
from graphkit.passes.fusion.facts import check_type, following, maker, number

_ARGUMENTS = {"Erf": {1: sqrt(0.5)}, "Tanh": {1: sqrt(2 / pi), 3: 0.044715 * sqrt(2 / pi)}}  # by the power of x
_MAX_STEPS = 7  # This many nodes may stand between x and the Erf or Tanh, and as many after it.


def match_gelu(curve: Node, shared: Shared) -> Draft | None:
    results = list(following(curve.output, ARITHMETIC, _MAX_STEPS))
    refusal = None
    for x in _sources(curve.inputs[0]) if results else ():
        expansion = Expansion(x, curve.output)
        gelu = {monomial(x): 0.5, monomial(x, curve.output): 0.5}
        alike = [each for each in results if expansion.of(each).keys() == gelu.keys()]
        if not alike:
            continue
        argument = {monomial(*[x] * exponent): factor for exponent, factor in _ARGUMENTS[curve.op].items()}
        # A simplifier may have folded the 0.5 into the next layer's weights, which leaves twice the GELU.
        multiples = ((each, gain) for gain in (1, 2) for each in alike)
        fitting = (
            pair for pair in multiples if is_close(expansion.of(pair[0]), times(constant(pair[1]), gelu), x.dtype)
        )
        result, gain = next(fitting, (None, 1))
        if not is_close(expansion.of(curve.inputs[0]), argument, x.dtype):
            refusal = refusal or f"the argument of its {curve.op} is not GELU's"
        elif result is None:
            refusal = "its factor is not GELU's 0.5"
        else:
            check_type(result.dtype)
            assert result.producer is not None
            draft = Draft(curve, result.producer, shared)
            form = "tanh" if curve.op == "Tanh" else None
            fused = draft.add("Gelu", [draft.cast(x, result.dtype)], result.dims, approximate=form)
            draft.replace(result, draft.scaled(fused, gain))
            return draft
    if refusal:
        raise Lookalike(refusal)
    return None


def _sources(argument: Value) -> list[Value]:
    """The values that may be x, nearest first."""
    found, level = [argument], [argument]
    for _ in range(_MAX_STEPS):
        inputs = (each for value in level if (node := maker(value, *ARITHMETIC)) for each in node.inputs)
        level = list(dict.fromkeys(each for each in inputs if number(each) is None and each not in found))
        found += level
    return found
