"""Expressions as rest * exp(exponent), so that the part that overflows or underflows is never formed."""

import sympy
from sympy import Add, Expr, Mul, S, cosh, exp, log, pi, tanh

from marginalize.fast.arithmetic.intervals import HIGH_POWER
from marginalize.fast.expressions.functions import (
    Integrated,
    LogIntegrated,
    beta_cdf,
    exp_difference,
    log_abs,
    log_beta_cdf,
    log_cloglog,
    log_pgamma,
    log_Phi,
    log_pt,
    log_softplus,
    log_upper_pgamma,
    logaddexp,
    plain_exp,
    rounded,
    sign_of,
    softplus,
)
from marginalize.symbolic.building import Held, bit_size
from marginalize.symbolic.functions import Phi, expit, expm1, log1p, pgamma, phi, pt, upper_pgamma

Split = tuple[Expr, Expr]
_LARGE_BITS = 200  # a constant beyond 2**200 or its reciprocal goes into the exponent
_LOW_POWER = 4
_LOG_TAILS = {pgamma: log_pgamma, upper_pgamma: log_upper_pgamma, beta_cdf: log_beta_cdf, pt: log_pt}


def split(expr: Expr, closed: bool = False) -> Split:
    """(rest, exponent). With `closed`, which means outside any integrand, also through integrals and through
    every sum of mixed sign, whose rest has only loose interval bounds."""
    if expr.is_Rational and abs(expr.p.bit_length() - expr.q.bit_length()) > _LARGE_BITS:
        return S(sign_of(expr)), _log(abs(expr))
    if expr.is_Mul:
        rests, exponents = zip(*(split(factor, closed) for factor in expr.args), strict=True)
        return Mul(*rests), Add(*exponents)
    if expr.is_Pow:
        return _power(expr, closed)
    if expr.is_Add:
        return _sum(expr, closed)
    if isinstance(expr, Integrated) and closed and sign_of(expr) > 0:
        return S.One, LogIntegrated(*expr.args)
    if isinstance(expr, sympy.Piecewise) and closed:
        branches = [[(part, case) for part in split(value, closed)] for value, case in expr.args]
        rest, exponent = (sympy.Piecewise(*side) for side in zip(*branches, strict=True))
        return rest, exponent
    if expr.func in _LOG_TAILS and (
        closed or expr.func in (pt, upper_pgamma) or isinstance(expr.args[0], exp | expit)
    ):
        return S.One, _LOG_TAILS[expr.func](*expr.args)  # otherwise it may be zero on part of the range
    if len(expr.args) != 1:
        return expr, S.Zero
    return _function(expr, expr.args[0], closed)


def logarithm(expr: Expr, closed: bool = False) -> Expr:
    rest, exponent = split(expr, closed)
    return exponent + _log(rest)


def _function(expr: Expr, z: Expr, closed: bool) -> Split:
    if isinstance(expr, exp):
        return S.One, z
    if isinstance(expr, expit):
        return S.One, -softplus(-z)
    if isinstance(expr, Phi):
        return S.One, log_Phi(z)
    if isinstance(expr, phi):
        return 1 / sympy.sqrt(2 * pi), -(z**2) / 2
    if isinstance(expr, softplus):
        return S.One, log_softplus(z)
    if isinstance(expr, sympy.gamma) and (closed or sign_of(z) > 0):
        return S.One, sympy.loggamma(z, evaluate=False)
    if isinstance(expr, cosh):
        return S.Half, logaddexp(z, -z)
    if isinstance(expr, sympy.sinh):
        return tanh(z) / 2, logaddexp(z, -z)
    if isinstance(expr, expm1):
        if sign_of(z) < 0 and split(z, closed)[1] != 0:
            return S.NegativeOne, log_cloglog(logarithm(-z, closed))
        return (expr, S.Zero) if sign_of(z) < 0 else (tanh(z / 2), softplus(z))
    if isinstance(expr, log1p) and sign_of(z) > 0 and split(z, closed)[1] != 0:
        return S.One, log_softplus(logarithm(z, closed))
    return expr, S.Zero


def _log(rest: Expr) -> Expr:
    """The logarithm of what holds nothing exponential."""
    if rest.is_Rational and bit_size(rest) > _LARGE_BITS:
        return log(rest, evaluate=False)
    if isinstance(rest, Held):
        return _log(rest.args[0])
    if rest.is_Add and S.One in rest.args:
        return log1p(rest - 1)
    if rest.is_Mul and all(sign_of(factor) > 0 for factor in rest.args):
        return Add(*map(_log, rest.args))
    if rest.is_Pow and sign_of(rest.base) > 0:
        return rest.exp * _log(rest.base)
    return log(rest, evaluate=rest is S.One)


def _power(expr: Expr, closed: bool) -> Split:
    base, power = expr.args
    rest, exponent = split(base, closed)
    if exponent == 0 and base.is_Add and base.has(exp) and power.is_Integer and power > 0:
        rest, exponent = _shifted([split(term, closed) for term in base.args])
    if power.is_Integer and abs(power) > HIGH_POWER and sign_of(rest) <= 0:
        odd = power % 2
        return rest**odd, power * exponent + (power - odd) * log_abs(rest)
    if power.is_Integer:
        in_place = abs(power) <= _LOW_POWER or sign_of(rest) <= 0
    else:
        in_place = power.is_Rational and (expr.is_number or abs(power) <= _LOW_POWER)
    if in_place:
        return (expr, S.Zero) if exponent == 0 else (rest**power, power * exponent)
    # Term by term, so that k**k (k + w)**-k loses its log(k).
    return S.One, Add(*(power * term for term in Add.make_args(exponent + _log(rest))))


def _sum(expr: Expr, closed: bool) -> Split:
    parts = [split(term, closed) for term in expr.args]
    plain = Add(*(rest for rest, exponent in parts if exponent == 0))
    steep = [(rest, exponent) for rest, exponent in parts if exponent != 0]
    if not steep:
        return expr, S.Zero
    if sign_of(expr) < 0:
        rest, exponent = split(-expr, closed)
        return -rest, exponent
    if sign_of(expr) > 0 and (not closed or all(rest.is_number for rest, _ in parts)):
        total = _log_sum([exponent + _log(rest) for rest, exponent in steep])
        return (S.One, total) if plain == 0 else (plain, softplus(total - _log(plain)))
    if closed:
        return _shifted(parts)
    if len(steep) == 1 and isinstance(steep[0][1], logaddexp):  # cosh(z) + c, as in the bridge density
        return steep[0][0] + plain * plain_exp(-steep[0][1]), steep[0][1]
    return expr, S.Zero


def _log_sum(logs: list[Expr]) -> Expr:
    """By halves, so that a long sum is no deep expression."""
    half = len(logs) // 2
    return logaddexp(_log_sum(logs[:half]), _log_sum(logs[half:])) if half else logs[0]


def _shifted(parts: list[Split]) -> Split:
    """A sum relative to the size of its largest term."""
    shift = rounded(_log_sum(list(dict.fromkeys(exponent for _, exponent in parts))))
    return Add(*(rest * exp_difference(exponent, shift) for rest, exponent in parts)), shift
