"""Real intervals, and the range of each operation over them.

A ball loses the small end of a wide range, and with it the sign, so these keep both ends.
"""

from __future__ import annotations

from collections.abc import Callable

from marginalize.precise.proof.balls import HALF, INFINITY, ONE, ZERO, Ball, NoBound, arb, two_to

_FAR = two_to(120)  # at low precision Arb gives up on exp beyond 2**128
_GAMMA_TURN = (arb(1.4375), arb(1.5))  # gamma falls, then rises: it turns at 1.4616, where it is 0.8856
_GAMMA_LEAST = arb(0.875)


class Interval:
    """The real numbers from `lo` to `hi`, rounded outwards. An infinite end means that no bound is known."""

    __slots__ = ("hi", "lo")

    def __init__(self, lo: Ball, hi: Ball) -> None:
        self.lo, self.hi = lo.lower(), hi.upper()
        if not self.lo <= self.hi:
            raise NoBound

    @classmethod
    def of(cls, ball: Ball) -> Interval:
        if not ball.is_finite():
            raise NoBound
        return cls(ball, ball)

    @property
    def largest(self) -> Ball:
        """The largest absolute value."""
        return max(-self.lo, self.hi)

    @property
    def least(self) -> Ball:
        """The least absolute value."""
        return max(self.lo, -self.hi, ZERO)

    @property
    def ball(self) -> Ball:
        return self.lo.union(self.hi)

    def hull(self, other: Interval) -> Interval:
        return Interval(min(self.lo, other.lo), max(self.hi, other.hi))

    def widened(self, margin: Ball) -> Interval:
        return Interval(self.lo - margin, self.hi + margin)

    def __neg__(self) -> Interval:
        return Interval(-self.hi, -self.lo)

    def __abs__(self) -> Interval:
        return Interval(self.least, self.largest)

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.lo + other.lo, self.hi + other.hi)

    def __sub__(self, other: Interval) -> Interval:
        return Interval(self.lo - other.hi, self.hi - other.lo)

    def __mul__(self, other: Interval) -> Interval:
        if self.lo >= ZERO:
            return Interval(
                times(self.lo if other.lo >= ZERO else self.hi, other.lo),
                times(self.hi if other.hi >= ZERO else self.lo, other.hi),
            )
        if other.lo >= ZERO:
            return other * self
        if self.hi <= ZERO:
            return -(-self * other)
        return (Interval(ZERO, self.hi) * other).hull(Interval(self.lo, ZERO) * other)


NOUGHT, UNIT, UP_TO_ONE = Interval(ZERO, ZERO), Interval(ONE, ONE), Interval(ZERO, ONE)


def times(a: Ball, b: Ball) -> Ball:
    """The product of two ends. An infinite end stands for finite values, so zero times it is zero."""
    return ZERO if a.is_zero() or b.is_zero() else a * b


def _rising(function: Callable[[Ball], Ball], least: Ball, most: Ball) -> Callable[[Interval], Interval]:
    """The range of an increasing function on the whole line, which stays between `least` and `most`."""

    def over(x: Interval) -> Interval:
        lo = least if x.lo < -_FAR else max(least, function(min(x.lo, _FAR)).lower())
        hi = most if x.hi > _FAR else min(most, function(max(x.hi, -_FAR)).upper())
        return Interval(lo, hi)

    return over


def expit_at(x: Ball) -> Ball:
    return 1 / (1 + (-x).exp())


def softplus_at(x: Ball) -> Ball:
    return x + (-x).exp().log1p() if x > ZERO else x.exp().log1p()


def normal_cdf_at(x: Ball) -> Ball:
    return (-x * HALF.sqrt()).erfc() * HALF


def log_normal_cdf_at(x: Ball) -> Ball:
    return (-normal_cdf_at(-x)).log1p() if x > ZERO else normal_cdf_at(x).log()


exp = _rising(arb.exp, ZERO, INFINITY)
expm1 = _rising(arb.expm1, -ONE, INFINITY)
expit = _rising(expit_at, ZERO, ONE)
normal_cdf = _rising(normal_cdf_at, ZERO, ONE)
log_normal_cdf = _rising(log_normal_cdf_at, -INFINITY, ZERO)


def softplus(x: Interval) -> Interval:
    if x.lo > ZERO:
        return x + log1p(exp(-x))
    return Interval(log1p(exp(Interval(x.lo, ZERO))).lo, softplus_at(max(x.hi, -_FAR)))


def log(x: Interval) -> Interval:
    if not x.lo > ZERO:
        raise NoBound
    return Interval(x.lo.log(), x.hi.log())


def log1p(x: Interval) -> Interval:
    return Interval(x.lo.log1p(), x.hi.log1p())


def atan(x: Interval) -> Interval:
    return Interval(x.lo.atan(), x.hi.atan())


def asin(x: Interval) -> Interval:
    return Interval(x.lo.asin(), x.hi.asin())


def asinh(x: Interval) -> Interval:
    return Interval(x.lo.asinh(), x.hi.asinh())


def _wave(function: Callable[[Ball], Ball]) -> Callable[[Interval], Interval]:
    def over(x: Interval) -> Interval:
        if not x.largest.is_finite():
            return Interval(-ONE, ONE)
        value = Interval.of(function(x.ball))
        return Interval(max(value.lo, -ONE), min(value.hi, ONE))

    return over


sin, cos = _wave(arb.sin), _wave(arb.cos)


def gamma(x: Interval) -> Interval:
    if not (x.lo > ZERO and x.hi < _FAR):
        raise NoBound
    ends = Interval.of(x.lo.gamma()).hull(Interval.of(x.hi.gamma()))
    return ends if x.hi < _GAMMA_TURN[0] or x.lo > _GAMMA_TURN[1] else Interval(_GAMMA_LEAST, ends.hi)


def is_whole(k: Interval) -> bool:
    return bool(k.lo == k.hi and k.lo.is_integer())


def is_even(k: Interval) -> bool:
    return is_whole(k) and bool((k.lo * HALF).is_integer())


def power(x: Interval, k: Interval) -> Interval:
    """x**k, for a constant k. A negative x needs a whole k, and zero needs k >= 0."""
    if x.lo < ZERO:
        if not is_whole(k):
            raise NoBound
        if is_even(k):
            return power(abs(x), k)
        below = -power(-Interval(x.lo, min(x.hi, ZERO)), k)
        return below if x.hi <= ZERO else below.hull(power(Interval(ZERO, x.hi), k))
    if k.lo > ZERO:
        return Interval(_raised(x.lo, k).lo, INFINITY if x.hi == INFINITY else _raised(x.hi, k).hi)
    if k.largest.is_zero():
        return UNIT
    return exp(k * log(x))


def _raised(x: Ball, k: Interval) -> Interval:
    return Interval.of(x ** (k.lo if k.lo == k.hi else k.ball))


def larger(_: Interval, below: Interval, __: Interval, above: Interval) -> Interval:
    return Interval(max(below.lo, above.lo), max(below.hi, above.hi))


def either(_: Interval, below: Interval, at: Interval, above: Interval) -> Interval:
    return below.hull(at).hull(above)
