"""The incomplete gamma and beta ratios in ball arithmetic, to full relative accuracy in either tail.

The series are summed in integers with a bound on every error, so the values are as rigorous as the
arithmetic's exp and log. They take a few times sqrt(shape * bits) terms at worst.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from marginalize.errors import AccuracyError
from marginalize.precise.arithmetic import balls
from marginalize.precise.arithmetic.balls import Ball, Imprecise
from marginalize.precise.arithmetic.numbers import (
    HALF,
    MINUS_ONE,
    ONE,
    TWO,
    ZERO,
    Number,
    is_zero,
    log_size,
    midpoint,
)

if TYPE_CHECKING:
    from marginalize.precise.arithmetic.interface import Arithmetic

_MOST_TERMS = 10**6


def _series(n: Arithmetic, a: Number, b: Number, d: Number, limit: Number = ZERO) -> Ball | None:
    """The sum of u(k), where u(0) = 1 and u(k + 1) = u(k) r(k), with r(k) = (a + b k)/(1 + d k) and d >= 0.

    The caller knows that what follows k terms is at most |u(k)|/(1 - max(r(k) (1 + 1/k), limit)), where
    `limit` is not negative. None if the terms alternate and start to grow before they are negligible.
    """
    point = n.bits + 8
    one = 1 << point
    (top, a_error), (rise, b_error), (growth, d_error), (least, limit_error) = (
        (int(balls.shifted(x.m, x.e + point)), int(balls.shifted(x.r, x.e + point)) + 2)
        for x in map(n.ball, (a, b, d, limit))
    )
    bottom = term = peak = one
    total = count = 0
    while not -256 < term < 256:
        if top < -bottom:
            return None
        total += term
        term = term * top // bottom
        peak = term if term > peak else peak
        top, bottom, count = top + rise, bottom + growth, count + 1
        if count > _MOST_TERMS:
            raise AccuracyError("a shape of pgamma, pbeta or pt is too large")
    # Each ratio is within `slack` units, relatively so where it is above 1. As r is monotone, no run of
    # ratios has a product above the peak.
    slack = 2 * (a_error + count * (b_error + d_error)) + 1
    ratio = max(((top << point) // bottom + slack) * (count + 1) // count + 1, least + limit_error)
    if 16 * count * slack > one or ratio >= one:
        raise Imprecise
    error = 2 * count * slack * (peak // one + 1)  # of any one term
    return Ball(total, -point, count * error + (256 + error) * (one // (one - ratio) + 1), abs(total))


@lru_cache(maxsize=64)
def _log_gamma(kind: type[Arithmetic], bits: int, x: Number) -> Number:
    n = kind(bits)
    return n.add(n.function("log_factorial", x), -n.function("log", x))


def _scaled(n: Arithmetic, total: Ball | None, *logs: Number) -> Number:
    assert total is not None
    return n.times(total, n.function("exp", balls.total([n.ball(x) for x in logs], n.bits)))


def _log_power(n: Arithmetic, x: Number, p: Number) -> Number:
    return n.times(p, n.function("log", x))


def _at_corners(n: Arithmetic, f: Callable[..., Number], *args: tuple[Number, int]) -> Number:
    """1 - f, which cancels, for an f that is monotone in each argument in the direction given.

    The arguments' own errors would not cancel, so it is taken at two exact corners, with more bits.
    """
    wide, ends = type(n)(2 * n.bits + 64), []
    for side in (-1, 1) if any(isinstance(x, Ball) for x, _ in args) else (0,):
        corner = (
            midpoint(Ball(x.m + side * way * x.r, x.e, 0, 0)) if isinstance(x, Ball) else x for x, way in args
        )
        ends.append(wide.ball(wide.add(ONE, -f(wide, *corner))))
    spread = balls.total([ends[0], -ends[-1]], n.bits)
    return balls.total([ends[0], Ball(0, spread.e, spread.top + spread.r, 0)], n.bits)


def _lower_gamma(n: Arithmetic, x: Number, a: Number) -> Number:
    """P(a, x) = x**a exp(-x)/Gamma(a + 1) times the sum of x**k/((a + 1) ... (a + k))."""
    share = n.divide(ONE, more := n.add(a, ONE))
    total = _series(n, n.times(x, share), ZERO, share)
    return _scaled(n, total, _log_power(n, x, a), -x, -_log_gamma(type(n), n.bits, more))


def _upper_gamma(n: Arithmetic, x: Number, a: Number) -> Number:
    """Q(a, x) for x > a, by parts. Gamma(c, x) is at most x**(c - 1) exp(-x)/(1 - max(c - 1, 0)/x)."""
    share, less = n.divide(ONE, x), n.add(a, MINUS_ONE)
    if (total := _series(n, n.times(less, share), -share, ZERO)) is None:
        return _at_corners(n, _lower_gamma, (x, 1), (a, -1))
    return _scaled(n, total, _log_power(n, x, less), -x, -_log_gamma(type(n), n.bits, a))


def gamma_ratio(n: Arithmetic, x: Number, a: Number, upper: bool) -> Number:
    """P(a, x), or with `upper` its complement, for positive x and a."""
    is_right = log_size(x) > log_size(n.add(a, ONE))
    tail = (_upper_gamma if is_right else _lower_gamma)(n, x, a)
    return tail if is_right == upper else n.add(ONE, -tail)


def _beta_factor(n: Arithmetic, x: Number, y: Number, a: Number, b: Number) -> list[Number]:
    """The terms of log(x**a y**b/(a B(a, b)))."""
    both, first, second = (_log_gamma(type(n), n.bits, c) for c in (n.add(a, b), n.add(a, ONE), b))
    return [_log_power(n, x, a), _log_power(n, y, b), both, -first, -second]


def _beta_by_powers(n: Arithmetic, x: Number, a: Number, b: Number) -> Number:
    """For x <= 3/4, the hypergeometric series of positive terms, whose ratios tend to x."""
    share = n.divide(ONE, n.add(a, ONE))
    rise = n.times(x, share)
    total = _series(n, n.times(n.add(a, b), rise), rise, share, x)
    return _scaled(n, total, *_beta_factor(n, x, n.add(ONE, -x), a, b))


def _beta_tail(n: Arithmetic, x: Number, y: Number, a: Number, b: Number) -> Number:
    """Below the mean. For x near 1 it goes by parts, which trades (a, b) for (a + 1, b - 1).

    As 1 + (1 - s) x/y <= s**(-x/y), what is left is at most its first term over 1 - max(b - 1, 0) x/(a y).
    """
    if log_size(x) < -0.29:
        return _beta_by_powers(n, x, a, b)
    share = n.divide(ONE, n.add(a, ONE))
    fall = n.times(n.divide(x, y), share)
    if log_size(fall) > 64 or (total := _series(n, n.times(n.add(b, MINUS_ONE), fall), -fall, share)) is None:
        return _at_corners(n, _beta_by_powers, (y, 1), (b, -1), (a, 1))
    return _scaled(n, total, *_beta_factor(n, x, y, a, b), -n.function("log", y))


def beta_ratio(n: Arithmetic, x: Number, y: Number, a: Number, b: Number) -> Number:
    """I_x(a, b) for positive x, y = 1 - x, a and b."""
    if log_size(x) + log_size(b) <= log_size(y) + log_size(a):
        return _beta_tail(n, x, y, a, b)
    return n.add(ONE, -_beta_tail(n, y, x, b, a))


def t_ratio(n: Arithmetic, t: Number, df: Number) -> Number:
    """P(T < t), from P(|T| > t) = I_x(df/2, 1/2) with x = df/(df + t**2)."""
    if is_zero(t):
        return HALF
    if isinstance(t, Ball) and abs(t.m) <= 4 * t.r:  # the density is below 1/2
        return balls.total([n.ball(HALF), Ball(0, t.e, t.top + t.r, 0)], n.bits)
    square = n.power(t, TWO)
    share = n.divide(ONE, n.add(df, square))
    tail = n.times(HALF, beta_ratio(n, n.times(df, share), n.times(square, share), n.times(HALF, df), HALF))
    return tail if n.ball(t).m < 0 else n.add(ONE, -tail)
