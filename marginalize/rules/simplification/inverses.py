"""Cancels a link against its inverse, as in the mean on the link scale."""

import sympy
from sympy import Expr, Mul, S, atan, exp, log, sqrt

from marginalize.rules.terms import merge_exponentials
from marginalize.symbolic.functions import Phi, expit


def without_inverses(expr: Expr) -> Expr:
    """The expression with a function and its inverse cancelled at its top, where they meet there."""
    if expr.is_Mul:
        return _odds(expr)
    if isinstance(expr, log):
        exponent, rest = merge_exponentials(Mul.make_args(expr.args[0]))
        return exponent + log(Mul(*rest)) if exponent != 0 else expr
    if isinstance(expr, sympy.erfinv):
        for sign in (1, -1):
            if isinstance(chance := (1 + sign * expr.args[0]) / 2, Phi):
                return sign * chance.args[0] / sqrt(2)
    if isinstance(expr, sympy.cot | sympy.tan) and expr.has(atan):
        return min(expr, expr.func(sympy.expand_mul(expr.args[0], deep=False)), key=sympy.count_ops)
    return expr


def _odds(product: Expr) -> Expr:
    """expit(z)/expit(-z) is exp(z)."""
    powers = product.as_powers_dict()
    for base, count in powers.items():
        if isinstance(base, expit) and S(count).is_Integer and count > 0:
            for other in (expit(-base.args[0]), S.One - base):
                if powers.get(other) == -count:
                    return _odds(product * (other / base) ** count * exp(count * base.args[0]))
    return product
