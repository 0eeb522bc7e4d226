"""The rarer special functions inside an integrand, with bounds that come from their integrals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf, pi
from typing import TYPE_CHECKING

from marginalize.errors import AccuracyError, UndefinedError
from marginalize.precise.arithmetic.doubles import lib, up
from marginalize.precise.arithmetic.numbers import (
    HALF,
    MINUS_ONE,
    ONE,
    TWO,
    ZERO,
    Number,
    is_whole,
    log_size,
    midpoint,
    sign,
)
from marginalize.precise.bounds import enclosures, function_bounds
from marginalize.precise.bounds.enclosures import Enclosure, Singular, constant, near, polar, rectangle
from marginalize.precise.graph.lowering import negative, quotient
from marginalize.precise.graph.vertices import External, Node, Value

if TYPE_CHECKING:
    from marginalize.precise.graph.builder import Graph

# The integral of a function of one variable, from 0 to a limit. None is infinity.
Integrate = Callable[[Callable[[Node], Value], Number | None], Value]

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
    gap = constant(g.numbers.add(ONE, -g.numbers.size(correlation))).low
    if gap <= 0:
        return g.function("Phi2", *(_fixed(x, "an argument of a singular Phi2") for x in (h, k)), correlation)

    def bound(*args: Enclosure) -> Enclosure:
        margin = min(function_bounds.normal_cdf(_real_part(z)).ceiling for z in args)
        return _positive(up(margin, sum(z.imag * z.imag for z in args) / (2 * gap)), args)

    return _call(g, [h, k], lambda x, y: g.function("Phi2", x, y, correlation), bound)


def owen_t(g: Graph, h: Value, a: Value) -> Value:
    """T(h, a)/a is the mean over 0 < s < 1 of exp(-h**2 q/2)/(2 pi q), with q = 1 + (a s)**2."""

    def bound(x: Enclosure, slope: Enclosure) -> Enclosure:
        spread = enclosures.product([enclosures.square(slope), polar(1, -inf, 0.0)])
        q = enclosures.total([enclosures.ONE, spread])
        exponent = enclosures.product([enclosures.square(x), q, near(-0.5)])
        ceiling = up(exponent.high, enclosures.reciprocal(q).ceiling, -lib.log(2 * pi))
        return _positive(ceiling, [x, slope])

    def value(x: Value, slope: Value) -> Value:
        return g.product(g.function("OwenT", x, slope), g.power(slope, MINUS_ONE))

    return g.product(a, _call(g, [h, a], value, bound))


def owen_t_integral(g: Graph, integrate: Integrate, h: Number, a: Number) -> Value:
    """Owen's T from its definition."""

    def integrand(s: Node) -> Value:
        spread = g.scale(g.numbers.times(a, a), g.power(s, TWO))
        return quotient(g, g.function("exp", g.product(-HALF, h, h, spread)), g.add(ONE, spread))

    height = quotient(g, g.function("exp", g.product(-HALF, h, h)), g.numbers.named("pi"))
    return g.product(HALF, a, height, integrate(integrand, ONE))


def bivariate_integral(g: Graph, integrate: Integrate, h: Number, k: Number, rho: Number) -> Value:
    """Plackett's identity: the derivative of Phi2 in rho is the density at (h, k).

    With rho = (x**2 - 1)/(x**2 + 1), that is exp(-(1 + x**2)((h - k)**2 + (h + k)**2/x**2)/8)/(pi (1 + x**2))
    in x. It is added to the value at rho = -1, and both are positive, so the joint tail keeps its digits.
    """
    above, below = g.numbers.add(ONE, rho), g.numbers.add(ONE, -rho)
    if sign(above) < 0 or sign(below) < 0:
        raise UndefinedError("the correlation in Phi2 is outside [-1, 1]")
    if not sign(below):
        return g.function("Phi", g.applied("Min", h, k))
    start: Value = ZERO
    if sign(g.numbers.add(h, k)) > 0:
        low, high = (h, k) if midpoint(h) < midpoint(k) else (k, h)  # either order is right
        start = g.subtract(g.function("Phi", low), g.function("Phi", -high))
    if not sign(above):
        return start
    top = quotient(g, above, below)

    def integrand(t: Node) -> Value:
        """With x**2 = top exp(-2 t)."""
        square = g.product(top, g.function("exp", g.scale(-TWO, t)))
        gap, both = g.power(g.subtract(h, k), TWO), g.power(g.add(h, k), TWO)
        exponent = g.add(t, g.scale(ONE / 8, g.add(g.product(gap, square), quotient(g, both, square))))
        return quotient(g, g.function("exp", negative(g, exponent)), g.add(ONE, square))

    height = g.function("exp", g.scale(-ONE / 4, g.add(g.power(h, TWO), g.power(k, TWO))))
    weight = quotient(g, g.product(height, g.power(top, HALF)), g.numbers.named("pi"))
    return g.add(start, g.product(weight, integrate(integrand, None)))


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
        size = up(lib.lgamma(n + 1), 1.1, -max(n, 1) * lib.log1p(z.low)) if _right_of(z, -0.5) else inf
        return polar(0, -inf, size, z.angle)

    pole = g.scale(Fraction((-1) ** (n + 1) * math.factorial(n)), g.power(x, Fraction(-n - 1)))
    return g.add(_call(g, [x], value, bound), growth(x), pole)


def bessel_k(g: Graph, order: Value, x: Value) -> Value:
    """K_v(x) = sqrt(pi/(2 x)) exp(-x) E[(1 + G/(2 x))**p], with p = |v| - 1/2 and G ~ Gamma(p + 1).

    For Re x >= 0 the mean is at most 1 if p <= 0, and otherwise 2**p (1 + E[G**p]) |1 + 1/x|**p.
    """
    excess = g.numbers.add(g.numbers.size(_fixed(order, "an order of besselk")), -HALF)
    p = max(constant(excess).high, 0.0) if log_size(excess) < 20 else inf
    ceiling = p * 0.7 + max(up(lib.lgamma(2 * p + 1), -lib.lgamma(p + 1)), 0) + 1 if p < inf else inf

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
        return _positive(lib.log1p(1 / (z.low - 1)) if _right_of(z, 1 + 1e-9) else inf, [z])

    return g.external(External(lambda y: g.function("zeta", y), bound, _COST, edge=ONE), x)
