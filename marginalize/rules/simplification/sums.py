"""Shorter forms of a sum: a completed square, a shift taken into Max or Min, and cases that mirror."""

from itertools import combinations

import sympy
from sympy import Abs, Add, Expr, Max, Min

from marginalize.rules.simplification.algebraic import size
from marginalize.rules.terms import is_zero
from marginalize.symbolic.building import apply
from marginalize.symbolic.functions import expit
from marginalize.symbolic.polynomials import linear

_MAX_TERMS = 8


def shortened_sum(total: Expr) -> Expr:
    if not total.is_Add or len(total.args) > _MAX_TERMS:
        return total
    return min(total, _completed_square(total), _shifted_extreme(total), _logistic(total), key=size)


def _completed_square(total: Expr) -> Expr:
    """c a**2 + 2 c a b + c b**2 among the terms is c (a + b)**2."""
    terms = (term.as_coeff_Mul() for term in total.args)
    squares = [(c, own.base) for c, own in terms if own.is_Pow and own.exp == 2]
    for (c, a), (d, b) in combinations(squares, 2):
        for sign in (1, -1):
            if c == d and (mixed := 2 * sign * c * a * b) in total.args:
                return total - c * a**2 - c * b**2 - mixed + c * (a + sign * b) ** 2
    return total


def _logistic(total: Expr) -> Expr:
    """1 - 1/(1 + exp(x)) is expit(x)."""
    odds = 1 / (1 - total) - 1 if len(total.args) == 2 and 1 in total.args else None
    return expit(odds.args[0]) if isinstance(odds, sympy.exp) else total


def _shifted_extreme(total: Expr) -> Expr:
    """c + Min(0, a - c) is Min(c, a)."""
    for term in total.args:
        weight, extreme = term.as_coeff_Mul()
        if isinstance(extreme, Max | Min):
            used = {own.as_coeff_Mul()[1] for arg in extreme.args for own in Add.make_args(arg)}
            shift = Add(*(own for own in total.args if own.as_coeff_Mul()[1] in used))
            return (
                total
                - term
                - shift
                + weight * apply(extreme.func, *(x + shift / weight for x in extreme.args))
            )
    return total


def mirrored_cases(cases: Expr) -> Expr:
    """f(-x) for x < 0 and f(x) elsewhere is f(|x|)."""
    if not isinstance(cases, sympy.Piecewise) or len(cases.args) != 2 or cases.args[1].cond is not sympy.true:
        return cases
    (above, case), (below, _) = cases.args
    if not isinstance(case, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le):
        return cases
    decider, x = case.gts - case.lts, sympy.Dummy(real=True)
    for name in sorted(decider.free_symbols, key=str):
        if (form := linear(decider, [name])) and form.slope.is_Rational:
            upper, lower = (
                side.xreplace({name: (sign * x - form.intercept) / form.slope})
                for sign, side in ((1, above), (-1, below))
            )
            if is_zero(upper - lower):
                return upper.xreplace({x: Abs(decider)})
    return cases
