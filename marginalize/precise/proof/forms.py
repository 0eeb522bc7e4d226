"""Exact rewrites into forms that do not cancel, so that their enclosures stay narrow."""

import sympy
from sympy import Expr, S, Symbol, exp, log

from marginalize.symbolic.functions import Phi, expit
from marginalize.symbolic.nodes.expectation import Expectation

expm1, log1p, softplus, log_Phi = (
    sympy.Function(name, real=True) for name in ("expm1", "log1p", "softplus", "log_Phi")
)


def steady(expr: Expr) -> Expr:
    """The same value, without 1 - expit(x), 1 - exp(x), log(1 + x), exp(x)/(1 + exp(x)) and their like."""
    if not expr.args or isinstance(expr, Expectation):
        return expr
    args = [steady(arg) for arg in expr.args]
    if args != list(expr.args):
        expr = expr.func(*args)
    if expr.is_Add:
        return _complemented(expr)
    if expr.is_Mul:
        return _merged(expr)
    if expr.is_Pow and expr.exp.is_negative and (split := _one_plus_exp(expr.base)):
        return split[0] ** expr.exp * expit(-split[1]) ** -expr.exp
    return _logarithm(expr) if isinstance(expr, log) else expr


def _complemented(total: Expr) -> Expr:
    constant, terms = total.as_coeff_add()
    for term in terms:
        weight, function = term.as_coeff_Mul()
        if weight == -constant and (complement := _complement(function)) is not None:
            return total - constant - term + constant * complement
    return total


def _complement(value: Expr) -> Expr | None:
    """1 - value, where there is a form for it that does not subtract."""
    if isinstance(value, expit | Phi):
        return value.func(-value.args[0])
    base, exponent = value.as_base_exp()
    if base is S.Exp1:
        return -expm1(exponent)
    if value.is_Pow and (isinstance(base, expit | Phi) or (not exponent.is_Integer and base.has(exp))):
        return -expm1(exponent * steady(log(base)))
    return None


def _one_plus_exp(total: Expr) -> tuple[Expr, Expr] | None:
    """(c, x), where the expression is c (1 + exp(x)) for a positive number c."""
    constant, rest = total.as_coeff_Add()
    weight, function = rest.as_coeff_Mul()
    if constant > 0 and weight > 0 and isinstance(function, exp):
        return constant, function.args[0] + log(weight / constant)
    return None


def _merged(product: Expr) -> Expr:
    """exp(j x) expit(-x)**k is expit(x)**j expit(-x)**(k - j)."""
    powers = [factor.as_base_exp() for factor in product.args]
    exponents = [x for base, x in powers if base is S.Exp1]
    for base, k in powers:
        if isinstance(base, expit) and k.is_Integer and 0 < k <= 8:
            x = -base.args[0]
            for j in range(1, k + 1):
                if j * x in exponents:
                    return product / exp(j * x) * (expit(x) / base) ** j
    return product


def _logarithm(expr: Expr) -> Expr:
    (inner,) = expr.args
    if isinstance(inner, expit):
        return -softplus(-inner.args[0])
    if isinstance(inner, Phi):
        return log_Phi(inner.args[0])
    if split := _one_plus_exp(inner):
        return log(split[0]) + softplus(split[1])
    constant, rest = inner.as_coeff_Add()
    return log1p(rest) if constant == 1 else expr


def line(expr: Expr, t: Symbol) -> tuple[Expr, Expr] | None:
    """The intercept and slope, where the expression is linear in t."""
    if expr == t:
        return S.Zero, S.One
    if t not in expr.free_symbols:
        return expr, S.Zero
    if expr.is_Add:
        parts = [line(term, t) for term in expr.args]
        if all(parts):
            return sympy.Add(*(p[0] for p in parts if p)), sympy.Add(*(p[1] for p in parts if p))
    elif expr.is_Mul:
        varying = [factor for factor in expr.args if t in factor.free_symbols]
        if len(varying) == 1 and (inner := line(varying[0], t)):
            weight = sympy.Mul(*(factor for factor in expr.args if factor is not varying[0]))
            return weight * inner[0], weight * inner[1]
    return None
