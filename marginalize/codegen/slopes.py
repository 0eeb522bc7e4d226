"""Bounds on functions' slopes within the reach of their arguments' errors, for the table of functions."""

from dataclasses import dataclass
from functools import partial

from sympy import Expr, Float, S, pi, sqrt

from marginalize.codegen.routine import Select, call, compare

UNIT = Float("1.2e-16")  # a little more than one rounding
LEAST_NORMAL = Float("2.3e-308")  # below it doubles lose digits
UNDERFLOWS = Float("1e-304")  # the error of a helper's sum whose terms are all subnormal

exp, log, log1p, expm1, Abs, Max, Min, Phi, phi = (
    partial(call, name) for name in ("exp", "log", "log1p", "expm1", "Abs", "Max", "Min", "Phi", "phi")
)


@dataclass(frozen=True)
class Enclosure:
    """An argument as it was computed, and the distance within which the true one lies."""

    value: Expr
    radius: Expr

    @property
    def low(self) -> Expr:
        return self.value - self.radius

    @property
    def high(self) -> Expr:
        return self.value + self.radius

    @property
    def least(self) -> Expr:
        """The least absolute value."""
        return Max(Abs(self.value) - self.radius, 0)

    @property
    def most(self) -> Expr:
        return Abs(self.value) + self.radius


def flushed(bound: Expr, value: Expr) -> Expr:
    """Libraries give 0 in place of a subnormal probability, which is at most `bound`."""
    return Select(compare(value, "<", LEAST_NORMAL), bound / UNIT, 0)


def arcsine_slope(x: Enclosure) -> Expr:
    return 1 / sqrt(Max(1 - x.most**2, 0))


def gamma_slope(x: Enclosure) -> Expr:
    from_pole = Select(compare(x.value, ">", 0), x.value, Abs(call("sin", pi * x.value)) / pi)
    digamma = log1p(x.most) + 2 / Max(from_pole - 2 * x.radius, 0)
    return Abs(call("gamma", x.value)) * digamma * exp(digamma * x.radius)


def atan2_slopes(y: Enclosure, x: Enclosure) -> tuple[Expr, Expr]:
    distance = Max(x.least, y.least)
    return x.most / distance * (1 / call("Abs", distance)), y.most / distance * (1 / call("Abs", distance))


def owen_slopes(h: Enclosure, a: Enclosure) -> tuple[Expr, Expr]:
    return phi(h.least) * Min(1, a.most * h.most) / 2, phi(h.least) * phi(a.least * h.least) / (
        1 + a.least**2
    )


def bivariate_slopes(h: Enclosure, k: Enclosure, rho: Enclosure) -> tuple[Expr, Expr, Expr]:
    widest = sqrt(Max(1 - rho.least**2, 0) + 4 * UNIT)

    def given(h: Enclosure, k: Enclosure) -> Enclosure:
        """k - rho h, which over sqrt(1 - rho**2) is k standardised given h."""
        return Enclosure(k.value - rho.value * h.value, k.radius + h.radius + rho.radius * h.most)

    first, second = (2 * phi(a.least) * Phi(Min(given(a, b).high, 0) / widest) for a, b in ((h, k), (k, h)))
    return first, second, phi(h.least) * phi(given(h, k).least / widest) * arcsine_slope(rho)


def bivariate_cancellation(value: Expr, h: Expr, k: Expr, rho: Expr) -> Expr:
    """At a negative correlation the helper starts from Phi(h) - Phi(-k)."""
    return Select(compare(Min(-rho, h + k), ">", 0), 16 * Phi(Min(h, k)), 0) + UNDERFLOWS


def polygamma_slopes(n: Enclosure, x: Enclosure) -> tuple[Expr, Expr]:
    return S.NaN, call("tgamma", n.value + 1) * x.least ** -(n.value + 1) * (1 + (n.value + 1) / x.least)


def bessel_slopes(nu: Enclosure, x: Enclosure) -> tuple[Expr, Expr]:
    """The value, times bounds on the slopes of its logarithm, times the most that it can grow."""
    rates = 1 + call("asinh", (1 + nu.most) / x.least), 1 + (1 + nu.most) / x.least
    most = (call("besselk", nu.value, x.value) + UNIT * UNDERFLOWS) * exp(
        rates[0] * nu.radius + rates[1] * x.radius
    )
    return most * rates[0], most * rates[1]


def quantile_slope(p: Enclosure) -> Expr:
    return 1 / phi(call("qnorm", Max(Min(p.low, 1 - p.high), 0)))


def _tail_slopes(
    value: Expr, x: Enclosure, density: Expr, rate: Expr, *shapes: tuple[Enclosure, Expr]
) -> tuple[Expr, ...]:
    """From the density with the slope `rate` of its logarithm, and that of the value's in each shape."""
    growth = exp(rate * x.radius + sum(own * shape.radius for shape, own in shapes))
    return density * growth, *((value + UNIT * UNDERFLOWS) * own * growth for _, own in shapes)


def incomplete_gamma_slopes(name: str, x: Enclosure, a: Enclosure) -> tuple[Expr, ...]:
    density = exp((a.value - 1) * log(x.value) - x.value - call("loggamma", a.value))
    in_shape = Abs(log(x.value / a.value)) + 2 / a.least + 2 / sqrt(a.least)
    slopes = _tail_slopes(call(name, x.value, a.value), x, density, 1 + (a.most + 1) / x.least, (a, in_shape))
    return tuple(Select(compare(x.high, "<=", 0), 0, slope) for slope in slopes)


def upper_gamma_slopes(a: Enclosure, x: Enclosure) -> tuple[Expr, ...]:
    density, in_shape = exp((a.value - 1) * log(x.value) - x.value), Abs(log(x.value)) + log(2 + a.most)
    value = call("uppergamma", a.value, x.value)
    return _tail_slopes(value, x, density, 1 + (a.most + 1) / x.least, (a, in_shape))[::-1]


def incomplete_gamma_error(value: Expr, x: Expr, a: Expr) -> Expr:
    """That of the exponent in x**a exp(-x)/gamma(a), which rounding leaves as large as its terms."""
    terms = Abs(a) * (Abs(log(x)) + log1p(Abs(a))) + x
    return Select(compare(x, ">", 0), 4 * value * terms + flushed(LEAST_NORMAL, value), 0)


def _beta_density(x: Expr, a: Expr, b: Expr) -> Expr:
    return exp((a - 1) * log(x) + (b - 1) * log1p(-x) - log_beta(a, b))


def incomplete_beta_slopes(x: Enclosure, a: Enclosure, b: Enclosure) -> tuple[Expr, ...]:
    rate = (a.most + 1) / x.least + (b.most + 1) / Max(1 - x.high, 0)
    shapes = (
        (shape, Abs(log(part * (a.value + b.value) / shape.value)) + 2 / shape.least + 2 / sqrt(shape.least))
        for shape, part in ((a, x.value), (b, 1 - x.value))
    )
    values = x.value, a.value, b.value
    slopes = _tail_slopes(call("pbeta", *values), x, _beta_density(*values), rate, *shapes)
    return tuple(Select(compare(Max(-x.high, x.low - 1), ">=", 0), 0, slope) for slope in slopes)


def incomplete_beta_error(value: Expr, x: Expr, a: Expr, b: Expr) -> Expr:
    """Libraries lose the digits of a value that is within some powers of ten of underflow."""
    error = 8 * value * (a + b) * log1p(a + b) + Float("1e-260")
    return Select(compare(x, ">", 0), error, 0)


def log_beta(a: Expr, b: Expr) -> Expr:
    return call("loggamma", a) + call("loggamma", b) - call("loggamma", a + b)
