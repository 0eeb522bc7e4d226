"""Showing that an expression is exactly zero, which no finite precision can."""

from collections.abc import Mapping
from fractions import Fraction

import sympy
from sympy import Expr, S

from marginalize.errors import ModelError
from marginalize.symbolic.building import locked, substitute
from marginalize.symbolic.functions import Phi, expit
from marginalize.symbolic.laws import Density, Law
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_average import RowAverage

_MOST_TERMS, _MOST_ROWS = 500, 64


class _Odd(sympy.Function):
    """A distribution function that is symmetric about zero, less 1/2."""

    @classmethod
    def eval(cls, kind: Expr, x: Expr) -> Expr | None:
        return S.Zero if x == 0 else -cls(kind, -x) if x.could_extract_minus_sign() else None


@locked
def vanishes(expr: Expr, point: Mapping[str, Fraction]) -> bool:
    """Whether the expression cancels at the point, once each symmetric law has removed the odd terms.

    Its expectations must be known to exist.
    """
    try:
        expr = expr.replace(_is_short_average, RowAverage.written_out)
        exact = substitute(expr, {name: sympy.Rational(value) for name, value in point.items()})
        return bool(_canonical(exact.replace(Expectation, _even_part)) == 0)
    except ModelError:  # the constants are too large for SymPy
        return False


def _is_short_average(part: sympy.Basic) -> bool:
    return isinstance(part, RowAverage) and part.table.size <= _MOST_ROWS


def _canonical(expr: Expr) -> Expr:
    for kind, link in enumerate((expit, Phi)):
        expr = expr.replace(link, lambda x, kind=kind: S.Half + _Odd(kind, _expanded(x)))
    return _expanded(expr)


def _expanded(expr: Expr) -> Expr:
    return expr.expand(power_exp=False, power_base=False, log=False) if _terms(expr) <= _MOST_TERMS else expr


def _terms(expr: sympy.Basic) -> float:
    """A bound on the number of terms in the expansion."""
    counts = [min(_terms(arg), 1e6) for arg in expr.args]
    if expr.is_Add or expr.is_Mul:
        return sum(counts) if expr.is_Add else float(sympy.prod(counts))
    if expr.is_Pow and expr.exp.is_Rational:
        return counts[0] ** min(abs(int(expr.exp)) + 1, 20) if counts[0] > 1 else 1
    return 1 if max(counts, default=1) <= _MOST_TERMS else 1e6


def _even_part(integrand: Expr, *laws: Law) -> Expr:
    units: list[Law] = []
    for law in laws:
        paths, standard = law.standard()
        integrand = substitute(integrand, paths)
        units += standard
    mirrors = [{unit.effects[0].name: -unit.effects[0]} for unit in units if _is_symmetric(unit)]
    if len(mirrors) > 1:
        mirrors.append({name: value for mirror in mirrors for name, value in mirror.items()})
    for mirror in mirrors:
        integrand = _canonical((integrand + substitute(integrand, mirror)) / 2)
    effects = [effect for unit in units for effect in unit.effects]
    total = S.Zero
    for term in sympy.Add.make_args(integrand):
        k, rest = term.as_independent(*effects, as_Add=False)
        is_constant = rest == 1 and not any(isinstance(unit, Density) for unit in units)
        total += k if is_constant else k * Expectation(rest, *units)
    return total


def _is_symmetric(law: Law) -> bool:
    low, high = law.support
    mirror = {law.effects[0].name: -law.effects[0]}
    return law.pdf is not None and low == -high and substitute(law.pdf, mirror) == law.pdf
