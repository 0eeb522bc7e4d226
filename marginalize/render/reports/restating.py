"""A formula in terms of named means, as in mu + mu^2 (exp(v) - 1).

Each rewriting is an identity. The search decides only how the formula looks.
"""

from collections.abc import Collection, Mapping
from itertools import product

import sympy
from sympy import Add, Dummy, Expr, Mul, S, Symbol, exp

from marginalize.render.arranging import size
from marginalize.symbolic.functions.base import SymmetricCdf

_MAX_DEGREE = 3  # in the means: an inverse Gaussian variance is a cube
_MAX_MEANS = 3
_MAX_SIZE = 400  # of a sum that is multiplied out


def complement(value: Expr) -> Expr:
    """1 - value, as a link writes it."""
    return value.func(-value.args[0]) if isinstance(value, SymmetricCdf) else 1 - value


def in_means(value: Expr, means: Mapping[Symbol, Expr], positive: Collection[str]) -> Expr:
    """The value with the closed forms of the means taken out. The names in `positive` are known to be so."""
    for name, mean in means.items():
        if mean.atoms(sympy.Function):
            value = value.xreplace({mean: name, complement(mean): 1 - name})
    signs = {own: Symbol(own.name, positive=True) for own in value.free_symbols if own.name in positive}
    scales = {}
    for name, mean in list(means.items())[:_MAX_MEANS]:
        exponent, constant = _exponent(mean)
        if exponent != 0 and constant.xreplace(signs).is_zero is False:
            scales[name / constant] = exponent
    if not scales or size(value) > _MAX_SIZE:
        return value
    return Add(*(_with_powers(term, scales) for term in Add.make_args(sympy.expand_mul(value, deep=False))))


def _exponent(term: Expr) -> tuple[Expr, Expr]:
    """(x, c) with term = c exp(x)."""
    exponentials, rest = sympy.sift(Mul.make_args(term), lambda factor: isinstance(factor, exp), binary=True)
    return Add(*(factor.args[0] for factor in exponentials)), Mul(*rest)


def _with_powers(term: Expr, scales: Mapping[Expr, Expr]) -> Expr:
    """The term with those powers of the exponentials in `scales` that leave the simplest exponent."""
    exponent, constant = _exponent(term)
    if exponent == 0:
        return term
    left = {
        powers: sympy.expand(
            exponent - Add(*(n * own for n, own in zip(powers, scales.values(), strict=True)))
        )
        for powers in product(range(_MAX_DEGREE + 1), repeat=len(scales))
        if sum(powers) <= _MAX_DEGREE
    }

    def cost(powers: tuple[int, ...]) -> tuple[int, ...]:
        # Where all is numbers, a second moment is the likeliest.
        rest = left[powers]
        return rest != 0, len(rest.free_symbols), size(rest), abs(sum(powers) - 2), max(powers)

    best = min(left, key=cost)
    return Mul(constant, exp(left[best]), *(scale**n for scale, n in zip(scales, best, strict=True)))


def collected(formula: Expr, means: Collection[Symbol], is_factor: bool = False) -> Expr:
    """Each sum by powers of the means. A sum within a product gives up the powers that all its terms have."""
    if not formula.has(*means):
        return formula
    if formula.is_Mul:
        found = Mul(*(collected(factor, means, True) for factor in formula.args))
        top, bottom = sympy.fraction(found)
        return 1 + (top - bottom) / bottom if top.is_Add and bottom in top.args and bottom != 1 else found
    if formula.is_Pow:
        return collected(formula.base, means, True) ** formula.exp
    if not formula.is_Add or size(formula) > _MAX_SIZE:
        return formula
    opaque = {part: Dummy() for part in _opaque(formula)}
    groups: dict[Expr, Expr] = {}
    for term in Add.make_args(sympy.expand(formula.xreplace(opaque))):
        weight, powers = term.as_independent(*means, as_Add=False)
        groups[powers] = groups.get(powers, S.Zero) + weight
    common = S.One
    for mean in means:
        if mean**2 in groups and groups.get(mean) == -groups[mean**2]:
            groups[mean * (1 - mean)] = -groups.pop(mean**2)
            del groups[mean]
        elif is_factor:
            common *= mean ** min(powers.as_powers_dict().get(mean, 0) for powers in groups)
    total = Add(*(powers / common * _gathered(weight, opaque) for powers, weight in groups.items()))
    return common * total.xreplace({stand_in: part for part, stand_in in opaque.items()})


def _opaque(formula: Expr) -> list[Expr]:
    """The functions, roots and divisors, within which nothing is to be multiplied out."""
    if formula.is_Add or formula.is_Mul or (formula.is_Pow and formula.exp.is_Integer and formula.exp > 0):
        return [part for arg in formula.args for part in _opaque(arg)]
    return (
        []
        if formula.is_Atom or (formula.is_Pow and formula.base.is_Atom and formula.exp.is_Integer)
        else [formula]
    )


def _gathered(weight: Expr, opaque: Mapping[Expr, Dummy]) -> Expr:
    exponentials = [stand_in for part, stand_in in opaque.items() if isinstance(part, exp)]
    return sympy.collect(weight, exponentials) if exponentials else weight
