"""The normal and gamma functions of balls, and the table of all the functions that a graph may hold."""

from collections.abc import Callable

import numpy as np
from mpmath import libmp

from marginalize.errors import AccuracyError
from marginalize.precise import balls, series
from marginalize.precise.balls import ONE, Ball, Imprecise, reciprocal, shifted, times, total, widened
from marginalize.symbolic import special

Function = Callable[[Ball, int], Ball]


def _by_side(x: Ball, left: Function, right: Function, bits: int) -> Ball:
    """One formula where the midpoint is negative, another elsewhere. Each must be true for all x."""
    is_left = np.asarray(x.m < 0)
    if is_left.all() or not is_left.any():
        return (left if is_left.all() else right)(x, bits)
    parts = []
    for chosen, function in ((is_left, left), (~is_left, right)):
        value, m = function(Ball(x.m[chosen], x.e, x.r, x.top), bits), np.zeros(x.m.shape, object)
        m[chosen] = value.m
        parts.append(Ball(m, value.e, value.r, value.top))
    return total(parts, bits)


def _half_square(x: Ball, bits: int) -> Ball:
    """-x**2/2, to `bits` bits after the point."""
    square = times(x, x, bits + 2 * max(x.magnitude, 0))
    return Ball(-square.m, square.e - 1, square.r, square.top)


def _root_tau(bits: int) -> Ball:
    return balls.sqrt(balls.from_raw([libmp.mpf_shift(libmp.mpf_pi(bits + 4), 1)], ONE, bits), bits)


def _density(x: Ball, bits: int) -> Ball:
    return times(balls.exp(_half_square(x, bits), bits), reciprocal(_root_tau(bits), bits), bits)


def _left_hazard(x: Ball, bits: int) -> Ball:
    """phi/Phi where the midpoints are not positive. Its slope is between -1 and 0."""
    if x.magnitude > bits and (span := x.span())[1] < 0 and (-span[1]).bit_length() + x.e > bits:
        return widened(-x, 1, 0, bits)
    if 2 * x.magnitude > balls.LONGEST_EXPONENT:
        raise Imprecise
    point = series.point_for(bits)
    if point <= series.MOST_BITS:
        sizes = np.array(Ball(shifted(-x.m, x.e + point), 0, 0, 0).items(), object)
        value = balls.from_series(series.hazard(sizes, point), point)
        value = Ball(x.shaped(value.items()), value.e, value.r, value.top)
    else:
        with special.context(bits + 2 * max(x.magnitude, 0) + 12) as ctx:

            def ratio(raw: balls.Raw, _: int) -> balls.Raw:
                z = ctx.make_mpf(raw)
                return (special.normal_pdf(ctx, z) / special.normal_cdf(ctx, z))._mpf_

            value = balls.each(ratio, x, bits)
    return widened(value, x.r, x.e, bits)


def _left_cdf(x: Ball, bits: int) -> Ball:
    return times(_density(x, bits), reciprocal(_left_hazard(x, bits), bits), bits)


def _right_cdf(x: Ball, bits: int) -> Ball:
    return total([ONE, -_left_cdf(-x, bits)], bits)


def normal_cdf(x: Ball, bits: int) -> Ball:
    """The slope of log Phi is below 1 + |x|, which bounds the effect of the error in x."""
    low, _ = x.span()
    if low > 0 and 2 * (low.bit_length() - 1 + x.e) > (2 * bits).bit_length():
        return Ball(1 << bits, -bits, 1, 1 << bits)
    steepness = max(x.magnitude, 0) + 1
    if 2 * steepness > balls.LONGEST_EXPONENT:
        raise AccuracyError("the argument of Phi is too large")
    if x.r and x.error_magnitude + steepness > -2:
        raise Imprecise
    point = series.point_for(bits + steepness + 8)
    if not balls.suits_series(x, point):
        with special.context(bits + 2 * steepness + 10) as ctx:
            value = balls.each(lambda z, _: special.normal_cdf(ctx, ctx.make_mpf(z))._mpf_, x, bits)
    elif found := series.normal_cdf(shifted(x.m, x.e + point), point, x.magnitude):
        value = Ball(found[0], found[1] - point, 1 << series.ERROR_BITS + steepness, found[0].max())
    else:
        value = _by_side(Ball(x.m, x.e, 0, x.top), _left_cdf, _right_cdf, bits + 2 * steepness + 4)
    return widened(value, x.r, x.e + steepness + value.magnitude + 1, bits)


def hazard(x: Ball, bits: int) -> Ball:
    """phi(x)/Phi(x), the inverse Mills ratio."""

    def right(y: Ball, bits: int) -> Ball:
        return times(_density(y, bits), reciprocal(normal_cdf(y, bits), bits), bits)

    return _by_side(x, _left_hazard, right, bits)


def log_normal_cdf(x: Ball, bits: int) -> Ball:
    def left(y: Ball, bits: int) -> Ball:
        divisor = times(_left_hazard(y, bits), _root_tau(bits), bits)
        return total([_half_square(y, bits), -balls.log(divisor, bits)], bits)

    def right(y: Ball, bits: int) -> Ball:
        return balls.log1p(-normal_cdf(-y, bits), bits)

    if x.is_block and x.magnitude <= 3 and x.m.min() < 0:  # Phi has tables, and falls by under 51 bits
        depth = 3 + int(shifted(-x.m.min(), x.e) + 1) ** 2 * 3 // 4
        return balls.log(normal_cdf(x, bits + depth), bits)
    return _by_side(x, left, right, bits)


def log_factorial(x: Ball, bits: int) -> Ball:
    """log Gamma(1 + x) for x > -1/2, where the slope is below 2 + log(2 + |x|)."""
    size = max(x.magnitude, 1)
    point = series.point_for(bits + 12)
    if (
        balls.suits_series(x, point)
        and size < 40
        and (fixed := shifted(x.m, x.e + point)).min() > -1 << point - 1
    ):
        value = balls.from_series(series.log_factorial(fixed, point), point)
        value.r *= (1 << size) + point
    else:
        value = balls.each(libmp.mpf_loggamma, total([x, ONE], bits), bits)
    slope = size + 4
    return widened(widened(value, x.r * slope, x.e, bits), 4 * slope, size - bits, bits)


FUNCTIONS: dict[str, Callable[..., Ball]] = {
    **{f.__name__: f for f in (balls.exp, balls.expm1, balls.log, balls.log1p, balls.expit, balls.softplus)},
    **{f.__name__: f for f in (balls.atan, balls.acot, balls.sin, balls.cos, log_factorial, hazard)},
    "Phi": normal_cdf,
    "log_Phi": log_normal_cdf,
}
