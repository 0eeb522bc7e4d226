"""The rarer special functions inside an integrand: values from mpmath, bounds from their integrals."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf, pi

from marginalize.errors import AccuracyError
from marginalize.precise import enclosures, function_bounds
from marginalize.precise.constants import HALF, MINUS_ONE, ONE, Number, is_whole, log_size, midpoint
from marginalize.precise.enclosures import Enclosure, Singular, polar, rectangle
from marginalize.precise.graph import External, Graph, Node, Value

_COST = 3000  # of a value, in operations


def _real_part(z: Enclosure) -> Enclosure:
    return rectangle(z.low, z.high)


def _positive(ceiling: float, args: Sequence[Enclosure]) -> Enclosure:
    """A function that is positive on the real line, of which only an upper bound is known."""
    return polar(0, -inf, ceiling, inf) if any(z.angle for z in args) else polar(1, -inf, ceiling)


def _fixed(value: Value, what: str) -> Number:
    if isinstance(value, Node):
        raise AccuracyError(f"quadrature cannot take {what} that depends on a random effect")
    return value


def _call(
    g: Graph, args: Sequence[Value], value: Callable[..., Value], bound: Callable[..., Enclosure]
) -> Value:
    return g.external(External(value, bound, _COST), *args)


def bivariate_cdf(g: Graph, h: Value, k: Value, rho: Value) -> Value:
    """Moving the arguments by i y raises the density by at most exp(y' R**-1 y / 2), for the matrix R."""
    correlation = _fixed(rho, "a correlation in Phi2")
    gap = float(1 - abs(midpoint(correlation)))
    if gap <= 0:
        return g.function("Phi2", *(_fixed(x, "an argument of a singular Phi2") for x in (h, k)), correlation)

    def bound(*args: Enclosure) -> Enclosure:
        margin = min(function_bounds.normal_cdf(_real_part(z)).ceiling for z in args)
        return _positive(margin + sum(z.imag * z.imag for z in args) / (2 * gap), args)

    return _call(g, [h, k], lambda x, y: g.function("Phi2", x, y, correlation), bound)


def owen_t(g: Graph, h: Value, a: Value) -> Value:
    """T(h, a)/a is the mean over 0 < s < 1 of exp(-h**2 q/2)/(2 pi q), with q = 1 + (a s)**2."""

    def bound(x: Enclosure, slope: Enclosure) -> Enclosure:
        spread = enclosures.product([enclosures.power(slope, 2, 0), polar(1, -inf, 0.0)])
        q = enclosures.total([enclosures.ONE, spread])
        exponent = enclosures.product([enclosures.power(x, 2, 0), q, rectangle(-0.5, -0.5)])
        ceiling = exponent.high + enclosures.power(q, -1, 1).ceiling - math.log(2 * pi)
        return _positive(ceiling, [x, slope])

    def value(x: Value, slope: Value) -> Value:
        return g.product(g.function("OwenT", x, slope), g.power(slope, MINUS_ONE))

    return g.product(a, _call(g, [h, a], value, bound))


def _right_of(x: Enclosure, edge: float) -> bool:
    if x.low < edge and x.angle:
        raise Singular
    return x.low >= edge


def polygamma(g: Graph, order: Value, x: Value) -> Value:
    """The pole at 0 and the logarithm are taken out. What is left is bounded for Re x > -1/2."""
    if not is_whole(order) or not 0 <= (n := int(midpoint(_fixed(order, "an order")))) <= 100:
        raise AccuracyError("quadrature takes polygamma only of a whole order from 0 to 100")

    def growth(y: Value) -> Value:
        return g.function("log1p", y) if n == 0 else Fraction(0)

    def value(y: Value) -> Value:
        return g.subtract(g.function("polygamma", order, g.add(y, ONE)), growth(y))

    def bound(z: Enclosure) -> Enclosure:
        # The series of polygamma(n, w) is below n! (w**-(n + 1) + w**-n / n) at w = Re(1 + z) >= 1/2.
        size = math.lgamma(n + 1) + 1.1 - max(n, 1) * math.log1p(z.low) if _right_of(z, -0.5) else inf
        return polar(0, -inf, size, z.angle)

    pole = g.scale(Fraction((-1) ** (n + 1) * math.factorial(n)), g.power(x, Fraction(-n - 1)))
    return g.add(_call(g, [x], value, bound), growth(x), pole)


def bessel_k(g: Graph, order: Value, x: Value) -> Value:
    """K_v(x) = sqrt(pi/(2 x)) exp(-x) E[(1 + G/(2 x))**p], with p = |v| - 1/2 and G ~ Gamma(p + 1).

    For Re x >= 0 the mean is at most 1 if p <= 0, and otherwise 2**p (1 + E[G**p]) |1 + 1/x|**p.
    """
    excess = g.numbers.add(g.numbers.size(_fixed(order, "an order of besselk")), -HALF)
    p = max(float(midpoint(excess)), 0.0) if log_size(excess) < 20 else inf
    ceiling = p * math.log(2) + max(math.lgamma(2 * p + 1) - math.lgamma(p + 1), 0) + 1

    def envelope(y: Value) -> Value:
        near_zero = g.power(g.add(ONE, g.power(y, MINUS_ONE)), excess) if p else ONE
        return g.product(g.power(y, -HALF), g.function("exp", g.scale(MINUS_ONE, y)), near_zero)

    def value(y: Value) -> Value:
        return g.product(g.function("besselk", order, y), g.power(envelope(y), MINUS_ONE))

    def bound(z: Enclosure) -> Enclosure:
        return _positive(ceiling if not z.angle or _right_of(z, 0) else inf, [z])

    return g.product(envelope(x), _call(g, [x], value, bound))


def zeta(g: Graph, x: Value) -> Value:
    """|zeta(x)| <= 1 + 1/(Re x - 1) for Re x > 1."""

    def bound(z: Enclosure) -> Enclosure:
        return _positive(math.log1p(1 / (z.low - 1)) if _right_of(z, 1 + 1e-9) else inf, [z])

    return _call(g, [x], lambda y: g.function("zeta", y), bound)
