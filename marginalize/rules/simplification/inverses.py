"""Cancels a link against its inverse, as in the mean on the link scale."""

import sympy
from sympy import Add, Expr, Mul, S, atan, exp, log, pi, sqrt

from marginalize.rules.terms import is_zero, merge_exponentials
from marginalize.symbolic.building import exponential
from marginalize.symbolic.functions import Phi, expit, phi, qnorm

# SymPy cancels the other pairs by itself.
_INVERSES = {Phi: qnorm, sympy.atanh: sympy.tanh, sympy.asinh: sympy.sinh}


def without_inverses(expr: Expr) -> Expr:
    """The expression with a function and its inverse cancelled at its top, where they meet there."""
    if expr.is_Mul:
        return _odds(expr) if expr.has(expit) else expr
    if not expr.is_Function:
        return expr
    inside = expr.args[0]
    if isinstance(expr, log):
        exponent, rest = merge_exponentials(Mul.make_args(inside))
        densities, rest = sympy.sift(rest, lambda factor: isinstance(factor, phi), binary=True)
        exponent -= Add(*(own.args[0] ** 2 / 2 + log(2 * pi) / 2 for own in densities))
        return exponent + log(Mul(*rest)) if exponent != 0 else expr
    if isinstance(expr, sympy.erfinv):
        return without_inverses(qnorm((1 + inside) / 2)) / sqrt(2)
    if isinstance(expr, qnorm) and isinstance(1 - inside, Phi):
        return -qnorm(1 - inside)
    if expr.func in _INVERSES:
        sign, inner = inside.as_coeff_Mul()
        if abs(sign) == 1 and isinstance(inner, _INVERSES[expr.func]):
            return inner.args[0] if sign == 1 else int(isinstance(expr, Phi)) - inner.args[0]
    if isinstance(expr, expit):
        terms = [term.as_coeff_Mul() for term in Add.make_args(inside)]
        if all(abs(sign) == 1 and isinstance(term, log) for sign, term in terms):
            top, bottom = Mul(*(term.args[0] ** sign for sign, term in terms)).as_numer_denom()
            return top / (top + bottom)
    if isinstance(expr, sympy.cot | sympy.tan) and expr.has(atan):
        return min(expr, expr.func(sympy.expand_mul(inside, deep=False)), key=sympy.count_ops)
    return expr


def _odds(product: Expr) -> Expr:
    """expit(z)/expit(-z) is exp(z), and expit(z) (1 + exp(-z)) is 1."""
    powers = {base: count for base, count in (f.as_base_exp() for f in product.args) if count.is_Integer}
    # A likelihood has hundreds of links, and none of these.
    partners = {base: count for base, count in powers.items() if count < 0 or base.is_Add}
    for link, count in powers.items():
        if not isinstance(link, expit) or count < 0:
            continue
        z = link.args[0]
        for other, own in partners.items():
            is_mirror = other == S.One - link or (isinstance(other, expit) and is_zero(other.args[0] + z))
            if own == -count and is_mirror:
                return without_inverses(product * (other / link) ** count * exponential(count * z))
            if own > 0 and other.is_Add and len(other.args) == 2 and 1 in other.args:
                exponent, rest = merge_exponentials(Mul.make_args(other - 1))
                for value, gap in ((S.One, exponent + z), (exp(z), exponent - z)) if not rest else ():
                    if is_zero(gap):
                        return without_inverses(product * (value / (link * other)) ** min(own, count))
    return product
