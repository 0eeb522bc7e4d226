"""Boxes in the complex plane, and a box around the image of each operation.

A rule returns only if the operation is analytic on the whole box, so a finished evaluation proves both that
the integrand is analytic there and how large it is. Real functions keep boxes symmetric about the real line.
"""

from __future__ import annotations

from collections.abc import Callable

from marginalize.precise.proof import intervals
from marginalize.precise.proof.balls import HALF, ONE, ZERO, Ball, NoBound, arb, flint
from marginalize.precise.proof.intervals import UNIT, Interval

_RIGHT_ANGLE = arb(1.5703125)  # just below pi/2
_STRAIGHT = 2 * _RIGHT_ANGLE


class Box:
    """The numbers x + iy with x in `real` and |y| <= `height`. All are finite."""

    __slots__ = ("height", "real")

    def __init__(self, real: Interval, height: Ball = ZERO) -> None:
        self.real, self.height = real, height.upper()
        if not (real.hi - real.lo + height).is_finite():
            raise NoBound

    @property
    def largest(self) -> Ball:
        """A bound on the modulus."""
        reach = self.real.largest
        return (reach * reach + self.height * self.height).sqrt().upper()

    def __neg__(self) -> Box:
        return Box(-self.real, self.height)

    def __add__(self, other: Box) -> Box:
        return Box(self.real + other.real, self.height + other.height)

    def __mul__(self, other: Box) -> Box:
        return Box(
            (self.real * other.real).widened(self.height * other.height),
            self.real.largest * other.height + other.real.largest * self.height,
        )


_UNIT = Box(UNIT)


def _cosines(angle: Ball) -> Interval:
    return Interval(angle.cos() if angle < _STRAIGHT else -ONE, ONE)


def _polar(modulus: Interval, angle: Ball) -> Box:
    """A box around the numbers with this modulus and an argument within `angle` of zero."""
    return Box(modulus * _cosines(angle), modulus.hi * (angle.sin() if angle < _RIGHT_ANGLE else ONE))


def exp(z: Box) -> Box:
    return _polar(intervals.exp(z.real), z.height)


def expm1(z: Box) -> Box:
    """The real part is expm1(x) - 2 exp(x) sin(y/2)**2, which does not cancel near zero."""
    image, on_line = exp(z), intervals.expm1(z.real)
    if not z.height < _RIGHT_ANGLE:
        return Box(Interval(image.real.lo - 1, on_line.hi), image.height)
    drop = 2 * intervals.exp(Interval(z.real.lo, z.real.lo)).hi * (z.height * HALF).sin() ** 2
    return Box(Interval(on_line.lo - drop, on_line.hi), image.height)


def log(z: Box) -> Box:
    return Box(intervals.log(Interval(z.real.lo, z.largest)), (z.height / z.real.lo).atan())


def log1p(z: Box) -> Box:
    """|1 + z| <= (1 + x) sqrt(1 + s**2), where s bounds the tangent of the argument."""
    on_line, slope = intervals.log1p(z.real), z.height / (1 + z.real.lo)
    return Box(Interval(on_line.lo, on_line.hi + (slope * slope).log1p() * HALF), slope.atan())


def power(z: Box, exponent: Box) -> Box:
    k = exponent.real
    whole = intervals.is_whole(k)
    if whole and k.lo == 2:
        square = intervals.power(z.real, k)
        return Box(Interval(square.lo - z.height * z.height, square.hi), 2 * z.real.largest * z.height)
    if z.real.lo > ZERO:
        return exp(exponent * log(z))
    if k.lo > ZERO and z.largest.is_zero():
        return z
    if whole and z.real.hi < ZERO:
        return power(-z, exponent) if intervals.is_even(k) else -power(-z, exponent)
    if not (whole and k.lo >= ZERO):
        raise NoBound
    reach = z.largest**k.lo
    return Box(Interval(-reach, reach), reach)


def _pole_factor(z: Box) -> Ball:
    """A bound on |expit(z)|/expit(x), as |1 + exp(z)| >= (1 + exp(x)) cos(y/2) for |y| < pi."""
    if not z.height < _STRAIGHT:
        raise NoBound
    return 1 / (z.height * HALF).cos()


def expit(z: Box) -> Box:
    """Near the poles in polar form: the argument changes at the rate |expit(-z)|, and stays within |y|."""
    if z.real.lo > ONE:
        return power(_UNIT + exp(-z), -_UNIT)
    if z.real.hi < -ONE:
        return exp(z + -log1p(exp(z)))
    factor, on_line = _pole_factor(z), intervals.expit(z.real)
    rate = min(ONE, (factor * (1 - on_line.lo)).upper())
    return _polar(Interval(on_line.lo, on_line.hi * factor), z.height * rate)


def _by_slope(on_line: Interval, z: Box, slope: Ball) -> Box:
    """f(x + iy) is within |y| max|f'| of f(x)."""
    margin = z.height * slope
    return Box(on_line.widened(margin), margin)


def softplus(z: Box) -> Box:
    if z.real.lo > ONE:
        return z + log1p(exp(-z))
    if z.real.hi < -ONE:
        return log1p(exp(z))
    return _by_slope(intervals.softplus(z.real), z, intervals.expit(z.real).hi * _pole_factor(z))


def normal_cdf(z: Box) -> Box:
    near = z.real.least
    exponent = Interval.of((z.height * z.height - near * near) * HALF)
    return _by_slope(intervals.normal_cdf(z.real), z, intervals.exp(exponent).hi * HALF)


def log_normal_cdf(z: Box) -> Box:
    """On the left, Phi(z) = exp(-z**2/2) R(z), where R is the integral of exp(z t) phi(t) over t > 0.

    R rises along the real line, and |R'(z)| <= R'(x) <= R(x) min(1, 1/|x|).
    """
    if z.real.hi > ZERO:
        return log1p(-normal_cdf(-z)) if z.real.lo > ZERO else log(normal_cdf(z))
    ratio = Interval(*(intervals.normal_cdf_at(x) * (x * x * HALF).exp() for x in (z.real.lo, z.real.hi)))
    square = power(z, _UNIT + _UNIT) * Box(Interval(-HALF, -HALF))
    return square + log(_by_slope(ratio, z, ratio.hi / max(ONE, z.real.least)))


def _clearance(z: Box) -> Ball:
    """A lower bound on |1 + z**2|, positive only if the box misses the cuts from i and -i outwards."""
    near, gap = z.real.least, max(ZERO, (1 - z.height).lower())
    clearance = ((near * near + gap * gap) * (near * near + 1)).sqrt()
    if not clearance > ZERO:
        raise NoBound
    return clearance


def atan(z: Box) -> Box:
    return _by_slope(intervals.atan(z.real), z, 1 / _clearance(z))


def asinh(z: Box) -> Box:
    return _by_slope(intervals.asinh(z.real), z, _clearance(z).rsqrt())


def asin(z: Box) -> Box:
    """Between the cuts, |1 - z**2| >= 1 - x**2."""
    return _by_slope(intervals.asin(z.real), z, (1 - z.real.largest**2).rsqrt())


def meromorphic(name: str) -> Callable[[Box], Box]:
    """From Arb, whose result is finite only where the box holds no pole."""

    def over(z: Box) -> Box:
        image = getattr(flint.acb(z.real.ball, arb(0, z.height)), name)()
        return Box(Interval.of(image.real), image.imag.abs_upper())

    return over
