"""The sign of an expression, as far as its form shows it."""

from dataclasses import dataclass
from functools import reduce
from operator import mul

import sympy
from sympy import Add, Expr, Mul, S
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import names_in
from marginalize.symbolic.functions import FUNCTIONS
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_average import RowAverage
from marginalize.symbolic.ranges import Ranges, supports, value_range


@dataclass(frozen=True)
class Sign:
    """An expression has the sign of `like` wherever it is real. Unless `is_strict`, it may also be zero."""

    like: Expr = S.One
    is_strict: bool = True

    def __mul__(self, other: "Sign") -> "Sign":
        return Sign(self.like * other.like, self.is_strict and other.is_strict)


def sign_of(expr: Expr, known: Ranges) -> Sign:
    """With every factor dropped whose sign is known. Names range over `known`."""
    if expr != 0 and (own := value_range(expr, known)) is not None:
        for side, bounds in ((S.One, own), (S.NegativeOne, -own)):
            if bounds.is_nonnegative:
                return Sign(side, bounds.is_positive)
    if expr.is_Mul:
        return reduce(mul, (sign_of(factor, known) for factor in expr.args))
    if expr.is_Pow and expr.exp.is_Rational:
        base = sign_of(expr.base, known)
        is_nonzero = bool(expr.exp < 0) or (base.is_strict and base.like.is_number)
        return base if expr.exp.is_odd else Sign(S.One, is_nonzero)
    if expr.is_Pow and (base := sign_of(expr.base, known)).like == 1:
        return base
    if expr.is_Add:
        return _of_sum(expr, known)
    if isinstance(expr, sympy.Piecewise):
        likes = {sign_of(value, known).like for value, _ in expr.args if value != 0}
        return Sign(likes.pop(), False) if len(likes) == 1 else Sign(expr)
    if isinstance(expr, sympy.Heaviside):
        return Sign(S.One, False) if expr.args[1].is_nonnegative else Sign(expr)
    if isinstance(expr, Expectation | RowAverage):
        ranges = supports(expr.laws, known) if isinstance(expr, Expectation) else {}
        outer = {name: own for name, own in known.items() if name not in expr.bound_names}
        inner = sign_of(expr.body, outer | ranges)
        return inner if names_in(inner.like).isdisjoint(expr.bound_names) else Sign(expr)
    if facts := FUNCTIONS.get(expr.func):
        if facts.nonnegative:
            return Sign(S.One, facts.range.is_positive)
        if facts.keeps_sign:
            return sign_of(expr.args[0], known)
    return Sign(expr)


def _of_sum(total: Expr, known: Ranges) -> Sign:
    terms = [sign_of(term, known) for term in total.args]
    if len({term.like for term in terms}) == 1:
        return Sign(terms[0].like, any(term.is_strict for term in terms))
    if len(terms) == 2:
        # F(u) - F(v) has the sign of u - v if F rises, and 1 is exp(0).
        first, second = sorted(total.args, key=lambda term: term.could_extract_minus_sign())
        first, second = (sympy.exp(0, evaluate=False) if own == 1 else own for own in (first, -second))
        if first.func is second.func and first.func in FUNCTIONS and FUNCTIONS[first.func].rises:
            return sign_of(first.args[0] - second.args[0], known)
    factors = [Mul.make_args(term) for term in total.args]
    if not (shared := [f for f in factors[0] if not f.is_number and all(f in own for own in factors)]):
        return Sign(total)
    rest = Add(*(Mul(*(f for f in own if f not in shared)) for own in factors))
    return sign_of(Mul(*shared), known) * sign_of(rest, known)


def simplified(statement: Boolean, known: Ranges) -> Boolean:
    """True or false where the form decides a comparison, or an And or Or of them; otherwise as it is."""
    if isinstance(statement, sympy.And | sympy.Or):
        return statement.func(*(simplified(part, known) for part in statement.args))
    if statement.is_Relational and (gap := value_range(statement.lhs - statement.rhs, known)) is not None:
        verdicts = {statement.func(sign, 0) for sign in gap.signs}
        return verdicts.pop() if len(verdicts) == 1 else statement
    return statement
