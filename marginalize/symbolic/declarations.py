"""What the assumptions on a user's SymPy symbols require.

SymPy has already simplified with them, as in Abs(b) = b for a positive b, so they must be true.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping

import sympy
from sympy import Expr, S, Symbol
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Discrete, Law
from marginalize.symbolic.whole import is_whole


def declared_requirements(
    declared: Mapping[str, Symbol], names: Collection[str], laws: Iterable[Law]
) -> Iterator[Condition]:
    """The assumptions as requirements, on those of `names` and on the effects of the laws."""
    declared = {name: own for name, own in declared.items() if isinstance(own, Symbol)}  # not the matrices
    for name in sorted(declared.keys() & names):
        # Zero stays allowed for a symbol declared positive: it is the limit that people ask for.
        for word, holds in _claims(declared[name], symbol(name), strict=False):
            yield Condition(holds, f"{name} was declared {word}")
    for law in laws:
        for index, effect in enumerate(law.effects):
            if (own := declared.get(effect.name)) is None:
                continue
            if isinstance(law, Discrete):
                claims = [claim for point in law.points for claim in _claims(own, point[index], strict=True)]
            else:
                claims = [claim for end in law.support for claim in _claims(own, end, strict=False)]
                claims += [("an integer", S.false)] * bool(own.is_integer)
            for word, holds in claims:
                yield Condition(holds, f"{effect.name} was declared {word}, which {law.title} contradicts")


def _claims(declared: Symbol, value: Expr, strict: bool) -> Iterator[tuple[str, Boolean]]:
    if declared.is_extended_real is False:
        yield "not real", S.false
    if declared.is_extended_nonnegative:
        yield "positive", value >= 0
    if declared.is_extended_nonpositive:
        yield "negative", value <= 0
    if value.is_infinite:
        return
    if strict and declared.is_nonzero:
        yield "not zero", sympy.Ne(value, 0)
    if declared.is_integer:
        yield "an integer", is_whole(value)
    if declared.is_even or declared.is_odd:
        yield "even" if declared.is_even else "odd", is_whole((value - int(bool(declared.is_odd))) / 2)
