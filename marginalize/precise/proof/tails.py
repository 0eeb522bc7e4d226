"""Bounds that hold on a whole tail, and the mass that they leave room for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from marginalize.precise.proof import intervals
from marginalize.precise.proof.balls import HALF, INFINITY, ONE, ZERO, Ball, arb
from marginalize.precise.proof.intervals import NOUGHT, UNIT, UP_TO_ONE, Interval

_FASTER = arb(3)  # the power that stands in for exponential growth in an exponent: it beats a Gaussian
_SLOWER = arb(0.125)  # the power that stands in for a logarithm


@dataclass(frozen=True, slots=True)
class Growth:
    """At each t >= `start` > 1 the value is c t**p exp(d t**`order`), for a c, p and d in the intervals."""

    start: Ball
    factor: Interval
    power: Interval = NOUGHT
    rate: Interval = NOUGHT
    order: Ball = ZERO  # positive, unless the rate is zero

    def bounded(self, values: Interval) -> Growth:
        return Growth(self.start, values)

    def scaled(self, factor: Interval) -> Growth:
        return Growth(self.start, self.factor * factor, self.power, self.rate, self.order)

    def _rate_at(self, order: Ball) -> Interval:
        """The rate for an order at least as high."""
        if order == self.order or self.order.is_zero():
            return self.rate
        return self.rate * Interval(ZERO, self.start ** (self.order - order))

    def _peak(self, p: Ball, d: Ball) -> Ball:
        """The largest t**p exp(d t**order): at the start if it falls from there, else where it turns."""
        if d > ZERO or (d.is_zero() and p > ZERO):
            return INFINITY
        if d.is_zero():
            return (self.start**p).upper()
        exponent = d * self.start**self.order
        if -exponent * self.order > p:
            return (self.start**p * intervals.exp(Interval.of(exponent)).hi).upper()
        return ((p / (-d * self.order * arb.const_e())) ** (p / self.order)).upper()

    def values(self) -> Interval:
        if self.order.is_zero() and self.power.largest.is_zero():
            return self.factor
        most = self._peak(self.power.hi, self.rate.hi)
        inverse = self._peak(-self.power.lo, -self.rate.lo)
        return self.factor * Interval(1 / inverse if inverse > ZERO else ZERO, most)

    def mass(self) -> Ball:
        """A bound on the integral of the absolute value over the tail; infinite if none is found."""
        p, d = self.power.hi, self.rate.hi
        bound = (self._peak((p + 2).upper(), d) / self.start).upper()  # t**-2 integrates to 1/start
        if d <= ZERO and p < -ONE:
            bound = min(bound, (self.start ** (p + 1) / (-1 - p)).upper())
        return intervals.times(self.factor.largest, bound).upper()

    def __neg__(self) -> Growth:
        return self.scaled(-UNIT)

    def __abs__(self) -> Growth:
        return replace(self, factor=abs(self.factor))

    def __mul__(self, other: Growth) -> Growth:
        order = max(self.order, other.order)
        rate = self._rate_at(order) + other._rate_at(order)
        return Growth(self.start, self.factor * other.factor, self.power + other.power, rate, order)

    def __add__(self, other: Growth) -> Growth:
        """On the scale of the term that dominates; if neither does, on a scale that covers both."""
        if self.factor.largest.is_zero() or other.factor.largest.is_zero():
            return other if self.factor.largest.is_zero() else self
        for lead, rest in ((self, other), (other, self)):
            inverse = Growth(self.start, UNIT, -lead.power, -lead.rate, lead.order)
            share = (rest * inverse).values()
            if share.largest.is_finite():
                return Growth(self.start, lead.factor + share, lead.power, lead.rate, lead.order)
        factor, order = self.factor + other.factor, max(self.order, other.order)
        if not (self.factor * other.factor).lo >= ZERO:
            factor = NOUGHT.widened(self.factor.largest + other.factor.largest)
        rate = self._rate_at(order).hull(other._rate_at(order))
        return Growth(self.start, factor, self.power.hull(other.power), rate, order)


def power(x: Growth, exponent: Growth) -> Growth:
    k = exponent.factor
    return Growth(x.start, intervals.power(x.factor, k), x.power * k, x.rate * k, x.order)


def exp(x: Growth) -> Growth:
    """The exponent is compared with a power of t: from below if it is negative, else from above."""
    values = x.values()
    if values.largest.is_finite():
        return x.bounded(intervals.exp(values))
    order = _FASTER if x.rate.hi > ZERO else x.power.lo if x.factor.hi < ZERO else x.power.hi
    if not order > ZERO:
        return x.bounded(intervals.exp(values))
    rate = replace(x, power=x.power - Interval(order, order)).values()
    if values.hi <= ZERO and not rate.hi < ZERO:
        return x.bounded(intervals.exp(values))
    return Growth(x.start, UNIT, NOUGHT, rate, order)


def log(x: Growth) -> Growth:
    """0 < log(t) <= t**s/(s e), for any s > 0."""
    log_t = Interval(ZERO, 1 / (_SLOWER * arb.const_e()))
    return (
        x.bounded(intervals.log(x.factor))
        + Growth(x.start, x.power * log_t, Interval(_SLOWER, _SLOWER))
        + Growth(x.start, x.rate, Interval(x.order, x.order))
    )


def expm1(x: Growth) -> Growth:
    """While x is bounded, x times the slope somewhere between 0 and x."""
    values = x.values()
    if values.largest.is_finite() and values.least.is_zero():
        return x.scaled(intervals.exp(values))
    return x.bounded(intervals.expm1(values)) if values.hi.is_finite() else exp(x) + x.bounded(-UNIT)


def log1p(x: Growth) -> Growth:
    values = x.values()
    if not values.largest.is_finite():
        return log(x + x.bounded(UNIT))
    return x.scaled(intervals.power(values.hull(NOUGHT) + UNIT, -UNIT))


def expit(x: Growth) -> Growth:
    values = x.values()
    return (
        exp(x).scaled(intervals.expit(-values)) if values.hi <= ZERO else x.bounded(intervals.expit(values))
    )


def softplus(x: Growth) -> Growth:
    """Between y/2 and y for y = exp(x) <= 1, and always within log 2 above max(x, 0)."""
    if x.factor.hi <= ZERO:
        return exp(x).scaled(Interval(HALF, ONE))
    return (x if x.factor.lo >= ZERO else abs(x).scaled(UP_TO_ONE)) + x.bounded(UP_TO_ONE)


def normal_cdf(x: Growth) -> Growth:
    """For x <= 0, Mills's ratio puts Phi(x) (1 - x)/phi(x) between 1 and 3."""
    if x.factor.hi > ZERO:
        return x.bounded(intervals.normal_cdf(x.values()))
    density = exp((x * x).scaled(Interval(-HALF, -HALF))).scaled(Interval.of((2 * arb.pi()).rsqrt()))
    return (density * power(x.bounded(UNIT) + -x, x.bounded(-UNIT))).scaled(Interval(ONE, arb(3)))


def log_normal_cdf(x: Growth) -> Growth:
    return log1p(-normal_cdf(-x)) if x.factor.lo > ZERO else log(normal_cdf(x))


def asinh(x: Growth) -> Growth:
    """Its absolute value is below log(1 + 2|x|)."""
    return log1p(abs(x).scaled(UNIT + UNIT)).scaled(Interval(-ONE, ONE))


def either(_: Growth, *branches: Growth) -> Growth:
    first, *rest = (branch.scaled(UP_TO_ONE) for branch in branches)
    return sum(rest, first)


def by_range(over: Callable[[Interval], Interval]) -> Callable[[Growth], Growth]:
    return lambda x: x.bounded(over(x.values()))
