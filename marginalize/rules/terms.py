"""Reading an integrand as products and sums in its effects. The rest is never expanded."""

from collections.abc import Iterable, Sequence
from math import comb, prod

import sympy
from sympy import Add, Expr, Mul, S

from marginalize.symbolic.building import exponential
from marginalize.symbolic.polynomials import (
    MAX_DEGREE,
    MAX_TERMS,
    Effects,
    depends,
    dot,
    gathered,
    linear,
    polynomial,
    whole_power,
)

Terms = dict[Expr, Expr]  # a product of factors that hold effects, to its coefficient


def split_sum(expr: Expr, effects: Effects) -> tuple[Expr, list[Expr]]:
    """The part free of effects, and the other terms."""
    fixed, random = sympy.sift(Add.make_args(expr), lambda term: not depends(term, effects), binary=True)
    return Add(*fixed), random


def split_product(expr: Expr, effects: Effects) -> tuple[Expr, list[Expr]]:
    """The factor free of effects, and the other factors."""
    fixed, random = sympy.sift(Mul.make_args(expr), lambda factor: not depends(factor, effects), binary=True)
    return Mul(*fixed), random


def is_zero(expr: Expr) -> bool:
    """Whether the expression is zero once multiplied out. False also where it is too large to tell."""
    return expr == 0 or (not expr.is_Atom and count_terms(expr) <= MAX_TERMS and sympy.expand(expr) == 0)


def count_terms(expr: Expr) -> int:
    """At least the number of terms in the largest sum after multiplying everything out."""
    if expr.is_Add:
        return sum(map(count_terms, expr.args))
    if expr.is_Mul:
        return prod(map(count_terms, expr.args))
    if expr.is_Pow and expr.exp.is_Rational:
        power, terms = min(abs(expr.exp.p) // expr.exp.q + (expr.exp.q > 1), 1000), count_terms(expr.base)
        return comb(min(terms, 1000) + power - 1, power)
    return 1 if all(count_terms(arg) <= MAX_TERMS for arg in expr.args) else MAX_TERMS + 1


def ratio(slopes: Sequence[Expr], base: Sequence[Expr]) -> Expr | None:
    """r with slopes = r * base, where the two are parallel."""
    pivot = next((i for i, entry in enumerate(base) if entry != 0), None)
    if pivot is None:
        return None
    factor = slopes[pivot] / base[pivot]
    if factor.is_Mul and count_terms(factor) <= MAX_TERMS and sum(f.has(Add) for f in factor.args) > 1:
        factor = sympy.cancel(factor)
    others = ((a, b) for i, (a, b) in enumerate(zip(slopes, base, strict=True)) if i != pivot)
    return factor if all(is_zero(a - factor * b) for a, b in others) else None


def merge_exponentials(factors: Iterable[Expr]) -> tuple[Expr, list[Expr]]:
    """The sum of the exponents, and the factors that are not exponentials."""
    exponentials, rest = sympy.sift(factors, lambda factor: isinstance(factor, sympy.exp), binary=True)
    return Add(*(factor.args[0] for factor in exponentials)), rest


def _is_sum(factor: Expr, effects: Effects) -> bool:
    """Whether to multiply out. A linear factor stays whole: the rules read it better so."""
    return factor.is_Add and polynomial(factor, effects, 1) is None


def expansion_size(expr: Expr, effects: Effects) -> int:
    base, count = whole_power(expr)
    if _is_sum(base, effects):
        terms = 1 + sum(expansion_size(term, effects) for term in split_sum(base, effects)[1])
        return comb(min(terms, 1000) + min(count, 1000) - 1, min(count, 1000))
    return prod(expansion_size(factor, effects) for factor in expr.args) if expr.is_Mul else 1


def expand_terms(expr: Expr, effects: Effects, fully: bool = False) -> Terms | None:
    """The integrand as a collected sum of products, or None where there would be too many.

    Linear factors are multiplied out only `fully`.
    """
    base, count = whole_power(expr)
    if not depends(expr, effects):
        return {S.One: expr}
    if not (expr.is_Mul or (base.is_Add if fully else _is_sum(base, effects))):
        return dict([_product(expr, effects)])
    if count > MAX_DEGREE:
        return None
    parts = []
    for arg in [base] if count > 1 else expr.args:
        if (part := expand_terms(arg, effects, fully)) is None:
            return None
        parts += [part] * count
    if expr.is_Add:
        return gathered(pair for part in parts for pair in part.items())
    total = parts[0]
    for part in parts[1:]:
        if len(total) * len(part) > 2 * MAX_TERMS:
            return None
        total = gathered(
            _product(Mul(p, a, q, b), effects) for p, a in total.items() for q, b in part.items()
        )
    return total


def _product(expr: Expr, effects: Effects) -> tuple[Expr, Expr]:
    """A product as (random part, coefficient), in one form however its exponentials were written."""
    coefficient, factors = split_product(expr, effects)
    exponent, rest = merge_exponentials(factors)
    if form := linear(exponent, effects):
        fixed, random = form.intercept, dot(form.slopes, effects)
    else:
        fixed, parts = split_sum(exponent, effects)
        random = Add(*parts)
    outside, plain = merge_exponentials(Mul.make_args(coefficient))
    return Mul(exponential(random), *rest), Mul(exponential(outside + fixed), *plain)


def join_terms(terms: Terms) -> Expr:
    return Add(*(coefficient * product for product, coefficient in terms.items()))
