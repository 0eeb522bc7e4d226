"""Enclosures of the functions that a graph may hold."""

import math
from collections.abc import Callable
from math import inf, pi

from marginalize.precise.enclosures import (
    ANYTHING,
    HUGE,
    ONE,
    PAD,
    TINY,
    Enclosure,
    Singular,
    exp_above,
    join,
    meet,
    nearly,
    polar,
    power,
    product,
    rectangle,
    scaled,
    total,
)

SMALL = -1.0  # where log|z| is below this, f(z) = z (1 + e) with |e| <= |z| for each f in LIKE_IDENTITY
LIKE_IDENTITY = ("expm1", "log1p", "sin", "atan")
LOG_ROOT_TAU = math.log(2 * pi) / 2
_LOG_LEAST_HAZARD = -0.23  # for Re z <= 0, |phi(z)/Phi(z)| is at least its value at 0
Function = Callable[[Enclosure], Enclosure]
_MINUS_HALF, _PI, _HALF_PI = (rectangle(x, x) for x in (-0.5, pi, pi / 2))


def _small(z: Enclosure) -> Enclosure:
    return nearly(z, math.exp(z.ceiling), real=not z.angle)


def _keeping_sign(result: Enclosure, z: Enclosure) -> Enclosure:
    """Add that f(z) has the sign of a real z, and is at least min(|z|, 1)/2 in size."""
    if z.angle or not z.sign:
        return result
    return meet(result, polar(z.sign, min(z.floor, 0) - 0.7, inf))


def exp(z: Enclosure) -> Enclosure:
    return polar(1, z.low - PAD * abs(z.low), z.high + PAD * abs(z.high), z.imag)


def expm1(z: Enclosure) -> Enclosure:
    if z.ceiling < SMALL:
        return _small(z)
    return _keeping_sign(total([exp(z), -ONE]), z)


def log(z: Enclosure) -> Enclosure:
    if z.sign <= 0 and z.angle:
        raise Singular
    low = z.floor - PAD * (1 + abs(z.floor)) if z.sign > 0 else -inf
    return rectangle(low, z.ceiling + PAD * (1 + abs(z.ceiling)), z.angle)


def log1p(z: Enclosure) -> Enclosure:
    return _small(z) if z.ceiling < SMALL else _keeping_sign(log(total([z, ONE])), z)


def softplus(z: Enclosure) -> Enclosure:
    return total([z, log1p(exp(-z))]) if z.low > 0 else log1p(exp(z))


def _log_expit(x: float) -> float:
    return min(x, 0) - math.log1p(math.exp(-abs(x)))


def _central_expit(z: Enclosure) -> Enclosure:
    """2 expit(x + iy) = 1 + (sinh x + i sin y)/(cosh x + cos y), whose real part rises with x."""
    cosine, (low, high) = math.cos(z.imag), (min(max(x, -40), 40) for x in (z.low, z.high))
    least = math.sinh(low) / (math.cosh(low) + (1 if low > 0 else cosine))
    most = math.sinh(high) / (math.cosh(high) + (cosine if high > 0 else 1))
    imag = math.sin(z.imag) / (math.cosh(max(low, -high, 0)) + cosine)
    return rectangle((1 + least) / 2 - PAD, (1 + most) / 2 + PAD, imag / 2 + TINY)


def expit(z: Enclosure) -> Enclosure:
    """Between the poles, |1 + exp(-z)| >= (1 + exp(-Re z)) cos(Im z / 2). Beside them, it is near a limit."""
    between = None
    if z.imag < 3.1:
        ceiling = _log_expit(z.high) - math.log(math.cos(z.imag / 2))
        between = polar(1, _log_expit(z.low), ceiling, z.imag)
        if 0 < z.imag < 1.57 and z.low < 30 and z.high > -30:
            between = meet(between, _central_expit(z))
    if z.imag and (gap := max(z.low, -z.high)) > 0.01:
        share = math.exp(-gap)
        beside = polar(1, -math.log1p(share), -math.log1p(-share), math.asin(share) + TINY)
        if z.high < 0:
            beside = product([beside, exp(z)])
        return meet(beside, between) if between else beside
    if between is None:
        raise Singular
    return between


def _log_normal_cdf(x: float, side: int) -> float:
    """A bound on log Phi(x), from above if `side` is 1 and from below if it is -1."""
    if x > -30:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2) + side * PAD * (2 + min(x, 0) ** 2)
    return -x * x / 2 * (1 - side * PAD) - LOG_ROOT_TAU - math.log(-x if side > 0 else -x - 1 / x)


def normal_cdf(z: Enclosure) -> Enclosure:
    """|Phi(x + iy)| <= exp(y**2/2) Phi(x), by integrating along the horizontal line."""
    floor, ceiling = _log_normal_cdf(z.low, -1), max(_log_normal_cdf(z.high, 1), -HUGE)
    if not z.angle:
        return polar(1, floor, min(ceiling, 0))
    growth = z.imag * z.imag / 2
    result = polar(0, -inf, ceiling + growth, inf)
    if z.high < 0:
        result = meet(result, product([_density(z), power(_left_hazard(z), -1, 1)]))
    if z.low > 0 and (gap := max(_log_normal_cdf(-z.low, 1), -HUGE) + growth) < -0.1:
        result = meet(result, nearly(ONE, math.exp(gap), real=False))
    if (share := z.imag * exp_above(growth) * (0.8 + max(-z.low, 0))) < 0.9:
        result = meet(result, nearly(polar(1, floor, ceiling), share, real=False))
    return result


def _by_side(z: Enclosure, left: Function, right: Function) -> Enclosure:
    """One bound where Re z <= 0 and another where Re z >= 0."""
    if z.high <= 0 or z.low >= 0:
        return left(z) if z.high <= 0 else right(z)
    outer = polar(0, -inf, z.ceiling, z.angle)
    a, b = (
        side(meet(rectangle(low, high, z.imag), outer))
        for side, low, high in ((left, z.low, 0.0), (right, 0.0, z.high))
    )
    if not z.angle:
        return join(a, b)
    whole = rectangle(min(a.low, b.low), max(a.high, b.high), max(a.imag, b.imag))
    return meet(whole, polar(0, -inf, max(a.ceiling, b.ceiling), inf))


def _density(z: Enclosure) -> Enclosure:
    return exp(_log_density(z))


def _log_density(z: Enclosure) -> Enclosure:
    return total([scaled(power(z, 2, 0), _MINUS_HALF), rectangle(-LOG_ROOT_TAU, -LOG_ROOT_TAU)])


def _plain_hazard(z: Enclosure) -> Enclosure:
    return product([_density(z), power(normal_cdf(z), -1, 1)])


def _left_hazard(z: Enclosure) -> Enclosure:
    """phi(z)/Phi(z) = k - z, where Re k > 0 and |k| < min(0.8, 1/|Re z|), by the continued fraction."""
    size = 1 / max(-z.high, 1.25)
    result = total([-z, rectangle(0, size, min(size, z.imag))])
    return result if z.angle else meet(result, polar(1, _LOG_LEAST_HAZARD, inf))


def hazard(z: Enclosure) -> Enclosure:
    result = _by_side(z, _left_hazard, _plain_hazard)
    if z.ceiling < 3 and normal_cdf(z).sign:  # this one closes in on the value as the region shrinks
        return meet(result, _plain_hazard(z))
    return result


def log_normal_cdf(z: Enclosure) -> Enclosure:
    """On the left it is log phi - log hazard, and the hazard has a positive real part."""

    def left(x: Enclosure) -> Enclosure:
        ratio = _left_hazard(x)
        ratio = meet(ratio, polar(1, _LOG_LEAST_HAZARD, inf, x.angle and pi / 2))
        result = total([_log_density(x), -log(ratio)])
        if x.ceiling < 300 and (plain := normal_cdf(x)).sign:
            result = meet(result, log(plain))
        return result if x.angle else meet(result, polar(-1, -0.37, inf))

    def right(x: Enclosure) -> Enclosure:
        return log1p(-normal_cdf(-x))

    return _by_side(z, left, right)


def _arc_tangent(z: Enclosure) -> Enclosure:
    """Off the real line it moves by at most |Im z| / |1 + z**2|, and its real part stays within pi/2."""
    drift = imag = 0.0
    if z.angle:
        x = max(z.low, -z.high, 0.0)
        if not (nearest := math.hypot(x, max(1 - z.imag, 0))) > 1e-3:
            raise Singular
        drift = z.imag / nearest / math.hypot(x, 1)
        y = min(z.imag, math.hypot(x, 1))
        imag = min(drift, math.log(math.hypot(x, 1 + y) / math.hypot(x, 1 - y)) / 2 + PAD) + TINY
    low, high = max(math.atan(z.low) - drift, -pi / 2), min(math.atan(z.high) + drift, pi / 2)
    return _keeping_sign(rectangle(low - PAD, high + PAD, imag), z)


def atan(z: Enclosure) -> Enclosure:
    if z.ceiling < SMALL:
        return _small(z)
    if z.angle and z.sign and z.floor > -SMALL:
        return total([_HALF_PI if z.sign > 0 else -_HALF_PI, -_small(power(z, -1, 1))])
    return _arc_tangent(z)


def acot(z: Enclosure) -> Enclosure:
    if z.sign and z.floor > -SMALL and (z.angle or z.floor > 15):
        rest = _small(power(z, -1, 1))
        return rest if z.sign > 0 else total([_PI, rest])
    if not z.angle:
        floor = math.log(math.atan2(1, z.high)) if z.high < HUGE else -z.ceiling - 1
        return polar(1, floor - PAD, math.log(math.atan2(1, z.low)) + PAD)
    return total([_HALF_PI, -_arc_tangent(z)])


def _wave(z: Enclosure, phase: float) -> Enclosure:
    """cos(z - phase) = cos(x - phase) cosh y - i sin(x - phase) sinh y."""
    if z.imag > 30:
        return polar(0, -inf, z.imag, inf)
    low, high = -1.0, 1.0
    if z.high - z.low < 2 * pi:
        pad = 4 * PAD * (2 + abs(z.low))
        start, end = z.low - phase - pad, z.high - phase + pad
        turns = range(math.ceil(start / pi), math.floor(end / pi) + 1)[:2]
        values = [math.cos(start), math.cos(end), *(-1.0 if turn % 2 else 1.0 for turn in turns)]
        low, high = min(values) - PAD, max(values) + PAD
    swell = math.cosh(z.imag)
    return rectangle(min(low, low * swell), max(high, high * swell), math.sinh(z.imag))


def sin(z: Enclosure) -> Enclosure:
    return _small(z) if z.ceiling < SMALL else _wave(z, pi / 2)


def cos(z: Enclosure) -> Enclosure:
    return _wave(z, 0.0)


def log_factorial(z: Enclosure) -> Enclosure:
    """log Gamma(1 + z), whose least real value is -0.1215 and whose slope is below 3 + log(2 + |z|).

    Moving w = 1 + Re z by iy lowers the real part, by at most y**2 (1/w + 1/w**2)/2.
    """
    if z.low <= -0.5:
        if z.angle:
            raise Singular
        return ANYTHING
    ends = [math.lgamma(1 + x) if x < HUGE else inf for x in (z.low, z.high)]
    low = -0.122 if z.low < 0.4617 and z.high > 0.4616 else min(*ends, HUGE)
    drift = z.imag and z.imag * (3 + math.log(2 + exp_above(z.ceiling)))
    fall = z.imag and min(drift, z.imag * z.imag * (1 + 1 / (1 + z.low)) / (2 + 2 * z.low))
    pad = 8 * PAD
    return rectangle(low - pad * (1 + abs(low)) - fall, max(ends) + pad * (1 + abs(max(ends))), drift)


def select(guard: Enclosure, below: Enclosure, at: Enclosure, above: Enclosure) -> Enclosure:
    if guard.angle or below.angle or above.angle:
        raise Singular
    if guard.sign:
        return above if guard.sign > 0 else below
    return join(join(below, above), at)


FUNCTIONS: dict[str, Callable[..., Enclosure]] = {
    **{f.__name__: f for f in (exp, expm1, log, log1p, expit, atan, acot, sin, cos, log_factorial)},
    "softplus": softplus,
    "select": select,
    "Phi": normal_cdf,
    "log_Phi": log_normal_cdf,
    "hazard": hazard,
}
