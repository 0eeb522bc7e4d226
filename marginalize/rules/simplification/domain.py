"""Where an expression is real and finite, as statements, and which of them a shorter form has lost."""

from collections.abc import Iterator
from dataclasses import dataclass

import sympy
from sympy import Basic, Expr, S
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import names_in
from marginalize.symbolic.functions import E1, FUNCTIONS, qnorm
from marginalize.symbolic.intervals import POSITIVE, Interval
from marginalize.symbolic.nodes.binding import Node

# The table's domain for these is all of it. The gamma function, for one, is real outside its own too.
_WHOLE_DOMAIN = (sympy.log, qnorm, sympy.erfinv, sympy.asin, sympy.acos, sympy.atanh, E1)


@dataclass(frozen=True)
class Restriction:
    """`operation` is real and finite where `value` stands in `relation` to zero."""

    operation: Expr
    value: Expr
    relation: str
    is_necessary: bool  # and nowhere else

    @property
    def statement(self) -> Boolean:
        return sympy.Rel(self.value, S.Zero, self.relation, evaluate=False)


def restrictions(expr: Basic) -> list[Restriction]:
    """Those of the operations that are always carried out: not in a branch, and free of bound names."""
    found: list[Restriction] = []
    seen, stack = set(), [expr]
    while stack:
        part = stack.pop()
        if not part.args or part in seen or isinstance(part, sympy.Piecewise):
            continue
        seen.add(part)
        if isinstance(part, Node):
            found += [
                own for own in restrictions(part.body) if part.bound_names.isdisjoint(names_in(own.operation))
            ]
        else:
            found += [own for own in _own(part) if not own.value.is_Rational or own.value <= 0]
            stack.extend(reversed(part.args))
    return found


def _own(part: Basic) -> Iterator[Restriction]:
    if part.is_Pow:
        base, exponent = part.args
        if not exponent.is_Integer:
            yield Restriction(part, base, ">=" if exponent.is_positive else ">", exponent.is_Rational)
        elif exponent < 0:
            yield Restriction(part, base, "!=", True)
    elif isinstance(part, sympy.tan | sympy.cot):
        divisor = sympy.cos if isinstance(part, sympy.tan) else sympy.sin
        yield Restriction(part, divisor(part.args[0]), "!=", True)
    elif isinstance(part, sympy.polygamma):
        yield Restriction(part, part.args[1], ">", False)
    elif isinstance(part, sympy.binomial):
        n, k = part.args
        yield from (Restriction(part, x + 1, ">", False) for x in (n, k, n - k))
    elif (facts := FUNCTIONS.get(part.func)) and facts.domain and not facts.is_total:
        for index, arg in enumerate(part.args):
            yield from _inside(part, arg, POSITIVE if index in facts.positive else facts.domain)


def _inside(part: Expr, arg: Expr, interval: Interval) -> Iterator[Restriction]:
    for sign, (end, is_open) in zip((1, -1), interval.ends, strict=True):
        if end.is_finite:
            yield Restriction(
                part, sign * (arg - end), ">" if is_open else ">=", isinstance(part, _WHOLE_DOMAIN)
            )


def necessary(found: list[Restriction]) -> list[Boolean]:
    """The statements that hold wherever the expression has a value."""
    return [own.statement for own in found if own.is_necessary]
