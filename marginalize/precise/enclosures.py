"""Bounds on a real analytic function over a real interval, or over a complex region about one.

They are computed in doubles, widened where rounding could matter. Each has a rectangular and a polar
form: the polar one holds logarithms, so it reaches far outside the range of doubles.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from math import inf, pi

from marginalize.precise.balls import Ball
from marginalize.precise.constants import Number, log_size, may_be_zero, midpoint

PAD = 1e-15  # some units in the last place of a double
HUGE, TINY = 1e300, 1e-300
_LOG_HUGE = 690.0


class Singular(Exception):
    """The function may not be analytic in the region."""


class Enclosure:
    """low <= Re f <= high, |Im f| <= imag, and floor <= log|f| <= ceiling.

    Where f has no zero, `sign` is its sign on the real line and `angle` bounds |Im log(sign f)|, continued
    from there. Otherwise `sign` is 0. The function is real throughout exactly if `angle` is 0.
    """

    __slots__ = ("angle", "ceiling", "floor", "high", "imag", "low", "sign")

    def __init__(
        self, low: float, high: float, imag: float, floor: float, ceiling: float, angle: float, sign: int
    ) -> None:
        self.low, self.high, self.imag = low, high, imag
        self.floor, self.ceiling, self.angle, self.sign = floor, ceiling, angle, sign

    def __neg__(self) -> "Enclosure":
        return Enclosure(-self.high, -self.low, self.imag, self.floor, self.ceiling, self.angle, -self.sign)


def exp_above(x: float) -> float:
    if x < -_LOG_HUGE:
        return 3 * TINY
    return math.exp(x) * (1 + PAD * (1 + abs(x))) if x < _LOG_HUGE else inf


def exp_below(x: float) -> float:
    return math.exp(min(x, _LOG_HUGE)) * (1 - PAD * (1 + min(abs(x), _LOG_HUGE))) if x > -_LOG_HUGE else 0.0


def log_sum(logs: Sequence[float]) -> float:
    top = max(logs, default=-inf)
    return top + math.log(sum(math.exp(x - top) for x in logs)) if abs(top) < inf else top


def rectangle(low: float, high: float, imag: float = 0.0) -> Enclosure:
    if low > HUGE or high < -HUGE:
        low, high = min(low, HUGE), max(high, -HUGE)
    ceiling = math.log(math.hypot(high if high > -low else low, imag) + TINY)
    if low > 0:
        return Enclosure(low, high, imag, math.log(low), ceiling, imag and math.atan(imag / low) + TINY, 1)
    if high < 0:
        return Enclosure(
            low, high, imag, math.log(-high), ceiling, imag and TINY - math.atan(imag / high), -1
        )
    return Enclosure(low, high, imag, -inf, ceiling, imag and inf, 0)


def polar(sign: int, floor: float, ceiling: float, angle: float = 0.0) -> Enclosure:
    if floor > HUGE or ceiling < -HUGE:
        floor, ceiling = min(floor, HUGE), max(ceiling, -HUGE)
    high = exp_above(ceiling)
    if not sign:
        return Enclosure(-high, high, angle and high, -inf, ceiling, angle and inf, 0)
    if angle < pi / 2:
        low, imag = exp_below(floor) * math.cos(angle), angle and high * math.sin(angle) + TINY
    else:
        low, imag = high * (math.cos(angle) - PAD if angle < pi else -1), high
    if sign < 0:
        low, high = -high, -low
    return Enclosure(low, high, imag, floor, ceiling, angle, sign)


ONE = Enclosure(1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1)
ZERO = Enclosure(0.0, 0.0, 0.0, -inf, -HUGE, 0.0, 0)
ANYTHING = rectangle(-inf, inf)


def constant(x: Number) -> Enclosure:
    if isinstance(x, Ball) and x.r << 50 > abs(x.m):
        ceiling = log_size(Ball(abs(x.m) + x.r, x.e, 0, 0))
        if may_be_zero(x):
            return polar(0, -inf, ceiling)
        return polar(1 if x.m > 0 else -1, log_size(Ball(abs(x.m) - x.r, x.e, 0, 0)), ceiling)
    size = log_size(x)
    if size == -inf:
        return ZERO
    sign = 1 if (x.numerator if isinstance(x, Fraction) else x.m) > 0 else -1
    if abs(size) > _LOG_HUGE - 100:
        return polar(sign, size - PAD * abs(size), size + PAD * abs(size))
    value = float(midpoint(x))
    size = math.log(abs(value))
    return Enclosure(value, value, 0.0, size, size, 0.0, sign)


def meet(z: Enclosure, other: Enclosure) -> Enclosure:
    """What two enclosures of one function say together."""
    return Enclosure(
        max(z.low, other.low),
        min(z.high, other.high),
        min(z.imag, other.imag),
        max(z.floor, other.floor),
        min(z.ceiling, other.ceiling),
        min(z.angle, other.angle),
        z.sign or other.sign,
    )


def join(z: Enclosure, other: Enclosure) -> Enclosure:
    """An enclosure of two real functions at once."""
    sign = z.sign if z.sign == other.sign else 0
    floor = min(z.floor, other.floor) if sign else -inf
    low, high = min(z.low, other.low), max(z.high, other.high)
    return Enclosure(low, high, 0.0, floor, max(z.ceiling, other.ceiling), 0.0, sign)


def scaled(z: Enclosure, k: Enclosure) -> Enclosure:
    """z times a real constant."""
    factor = k.low
    if factor == 1 == k.high:
        return z
    if factor != k.high or not factor or not -_LOG_HUGE < z.ceiling + k.ceiling < _LOG_HUGE - 100:
        return product([z, k])
    low, high = (z.low * factor, z.high * factor) if factor > 0 else (z.high * factor, z.low * factor)
    imag = z.imag and z.imag * abs(factor) + TINY
    return Enclosure(low, high, imag, z.floor + k.floor, z.ceiling + k.ceiling, z.angle, z.sign * k.sign)


def total(terms: Sequence[Enclosure]) -> Enclosure:
    if len(terms) == 1:
        return terms[0]
    low = high = imag = 0.0
    for z in terms:
        low += z.low - PAD * abs(z.low)
        high += z.high + PAD * abs(z.high)
        imag += z.imag
    result = rectangle(low, high, imag)
    if result.angle < 0.7 and result.floor > -600 and result.ceiling < 600:
        return result
    lead = max(terms, key=lambda z: z.floor)
    rest = list(terms)
    rest.remove(lead)
    others = log_sum([z.ceiling for z in rest])
    angle = max(z.angle for z in terms)
    if angle < 1.5 and lead.sign and all(z.sign == lead.sign for z in rest):
        floor = lead.floor + math.log(math.cos(angle))
        return meet(result, polar(lead.sign, floor, log_sum([lead.ceiling, others]), angle))
    if lead.sign and others < lead.floor - 0.01:
        return meet(result, nearly(lead, math.exp(others - lead.floor), real=not angle))
    result.ceiling = min(result.ceiling, log_sum([lead.ceiling, others]))
    return result


def nearly(z: Enclosure, share: float, real: bool) -> Enclosure:
    """z (1 + e), where |e| <= share < 1."""
    angle = 0.0 if real else z.angle + math.asin(share) + TINY
    return polar(z.sign, z.floor + math.log1p(-share), z.ceiling + math.log1p(share), angle)


def product(factors: Sequence[Enclosure]) -> Enclosure:
    sign, floor, ceiling, angle = 1, 0.0, 0.0, 0.0
    for z in factors:
        sign *= z.sign
        floor += z.floor - PAD * abs(z.floor)
        ceiling += z.ceiling + PAD * abs(z.ceiling)
        angle += z.angle
    result = polar(sign, floor, ceiling, angle)
    if not sign and not angle and all(z.low >= 0 or z.high <= 0 for z in factors):
        if sum(z.low < 0 for z in factors) % 2:
            result.high = 0.0
        else:
            result.low = 0.0
    return result


def power(z: Enclosure, p: float, parity: int | None) -> Enclosure:
    """z**p. `parity` is that of a whole p; otherwise z must be known not to be negative on the real line."""
    if z.sign > 0 or (z.sign and parity is not None):
        floor, ceiling = (p * z.floor, p * z.ceiling) if p > 0 else (p * z.ceiling, p * z.floor)
        result = polar(z.sign if parity else 1, floor, ceiling, z.angle and z.angle * abs(p) + TINY)
    elif z.angle and (p < 0 or parity is None):
        raise Singular
    else:
        result = polar(0, -inf, p * z.ceiling if p > 0 else inf, z.angle)
        if not z.angle and (not parity or z.low >= 0):
            result.low = 0.0
    if p == 2 and z.angle and z.ceiling < 300:
        near, far = max(z.low, -z.high, 0.0), max(z.high, -z.low)
        low = near * near * (1 - PAD) - z.imag * z.imag * (1 + PAD)
        return meet(result, rectangle(low, far * far + TINY, 2 * far * z.imag + TINY))
    return result
