"""Laws of positive, multiplicative effects, and of their logarithms."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr, S, Symbol, atan, exp, gamma, log, pi, sin, sqrt

from marginalize.symbolic.building import apply, power, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws.base import Formula, Growth, ScalarLaw, Standardised
from marginalize.symbolic.laws.location_scale import Uniform
from marginalize.symbolic.numbers import Floats


class Frailty(ScalarLaw):
    """A law whose parameters are all positive."""

    integrates = Growth.POLYNOMIAL

    def requirements(self) -> Iterator[Condition]:
        return self.positive(*self.keywords)


_MAX_WHOLE_ORDER = 12  # up to here a whole power is worked out in elementary terms


def _is_small_whole(p: Expr) -> bool:
    return bool(p.is_Integer and abs(p) <= _MAX_WHOLE_ORDER)


def _rising(x: Expr, p: Expr) -> Expr:
    """Gamma(x + p)/Gamma(x)."""
    return sympy.rf(x, p) if _is_small_whole(p) else apply(gamma, x + p) / apply(gamma, x)


def _gamma_transform(shape: Expr, p: Expr, s: Expr) -> Formula:
    return _rising(shape, p) * power(1 + s, -shape - p), sympy.And(shape + p > 0, 1 + s > 0)


def _by_derivative(laplace: Any, p: Expr, s: Expr) -> Expr:
    """E[W**p exp(-s W)] for a whole p, from the Laplace transform."""
    rate = Symbol("transform rate", positive=True)
    return substitute((-1) ** p * laplace(rate).diff(rate, p), {rate.name: s})


class Gamma(Frailty):
    """Gamma(effect, shape, scale=1), with mean shape * scale."""

    keywords: ClassVar[dict[str, Any]] = {"shape": ..., "scale": 1}

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.Infinity

    def standard(self) -> Standardised:
        _, shape, scale = self.args
        return {self.effect.name: scale * self.effect}, (self.build(self.effects, shape, S.One),)

    def transform(self, p: Expr, s: Expr) -> Formula:
        return _gamma_transform(self.args[1], p, s)

    def characteristic(self, t: Expr) -> tuple[Expr, Expr]:
        return power(1 + t**2, -self.args[1] / 2), self.args[1] * atan(t)

    @property
    def pdf(self) -> Expr:
        _, shape, scale = self.args
        return self.effect ** (shape - 1) * exp(-self.effect / scale) / (gamma(shape) * power(scale, shape))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import gammaincinv

        shape, scale = parameters
        return scale * gammaincinv(shape, p)


class LogGamma(Frailty):
    """LogGamma(effect, shape, scale=1): the logarithm of a gamma variable."""

    keywords: ClassVar[dict[str, Any]] = {"shape": ..., "scale": 1}

    def standard(self) -> Standardised:
        _, shape, scale = self.args
        return {self.effect.name: log(scale) + self.effect}, (self.build(self.effects, shape, S.One),)

    def transform(self, p: Expr, s: Expr) -> Formula:
        return _gamma_transform(self.args[1], p, s)

    @property
    def pdf(self) -> Expr:
        _, shape, scale = self.args
        return exp(shape * self.effect - exp(self.effect) / scale) / (gamma(shape) * power(scale, shape))

    @property
    def uniforms(self) -> int:
        return 2

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import gammaincinv

        # Gamma(k) is Gamma(k + 1) U**(1/k), whose logarithm does not underflow at a small shape.
        shape, scale = parameters
        return np.log(scale * gammaincinv(shape + 1, p[:, :1])) + np.log(p[:, 1:]) / shape


class InverseGaussian(Frailty):
    """InverseGaussian(effect, mean, shape), with variance mean**3 / shape."""

    keywords: ClassVar[dict[str, Any]] = {"mean": ..., "shape": ...}

    def transform(self, p: Expr, s: Expr) -> Formula:
        _, mean, shape = self.args

        def stretch(rate: Expr) -> Expr:
            return 1 + 2 * mean**2 * rate / shape

        holds = sympy.Or(stretch(s) > 0, sympy.And(stretch(s) >= 0, p < S.Half))
        if _is_small_whole(p) and p >= 0:
            value = _by_derivative(lambda rate: exp(shape / mean * (1 - sqrt(stretch(rate)))), p, s)
            return value, stretch(s) > 0 if p else stretch(s) >= 0
        if _is_small_whole(p):
            # The Bessel function below is even in its order, p - 1/2.
            mirrored, _ = self.transform(1 - p, s)
            return mirrored * power(stretch(s) / mean**2, S.Half - p), stretch(s) >= 0
        bessel = sympy.besselk(p - S.Half, shape / mean * sqrt(stretch(s)))
        return sqrt(2 * shape / pi) * exp(shape / mean) * power(
            mean / sqrt(stretch(s)), p - S.Half
        ) * bessel, holds

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.Infinity

    @property
    def pdf(self) -> Expr:
        (w,), mean, shape = self.args
        return sqrt(shape / (2 * pi)) * w ** (-3 * S.Half) * exp(-shape * (w - mean) ** 2 / (2 * mean**2 * w))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.stats import invgauss

        mean, shape = parameters
        return invgauss.ppf(p, mean / shape, scale=shape)


class Beta(Frailty):
    """Beta(effect, a, b), with mean a / (a + b)."""

    keywords: ClassVar[dict[str, Any]] = {"a": ..., "b": ...}
    integrates = Growth.FINITE

    def transform(self, p: Expr, s: Expr) -> Formula:
        _, a, b = self.args
        kummer = S.One if s == 0 else sympy.hyper([a + p], [a + b + p], -s)
        return _rising(a, p) / _rising(a + b, p) * kummer, a + p > 0

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.One

    @property
    def pdf(self) -> Expr:
        (w,), a, b = self.args
        return w ** (a - 1) * (1 - w) ** (b - 1) * gamma(a + b) / (gamma(a) * gamma(b))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import betaincinv

        return betaincinv(*parameters, p)


class LogPositiveStable(Frailty):
    """LogPositiveStable(effect, alpha): log W, where E exp(-s W) = exp(-s**alpha), for 0 < alpha < 1.

    It has no density in closed form, so `standard` and `quantile` use Kanter's representation:
    W = sin(alpha U) / sin(U)**(1/alpha) * (sin((1 - alpha) U) / E)**((1 - alpha)/alpha),
    with U uniform on (0, pi) and E exponential.
    """

    keywords: ClassVar[dict[str, Any]] = {"alpha": ...}

    def requirements(self) -> Iterator[Condition]:
        yield from super().requirements()
        yield self.require(self.args[1] < 1, "alpha must be below 1")

    def transform(self, p: Expr, s: Expr) -> Formula | None:
        alpha = self.args[1]
        if s == 0:
            holds = S.false if (p - 1).is_nonnegative else p < alpha
            return apply(gamma, 1 - p / alpha) / apply(gamma, 1 - p), holds
        if not _is_small_whole(p) or p < 0:
            return None
        return _by_derivative(lambda rate: exp(-(rate**alpha)), p, s), s > 0 if p else s >= 0

    def standard(self) -> Standardised:
        share = Symbol(f"{self.effect.name} angle", positive=True)
        path = _kanter(self.args[1], pi * share, self.effect, log, sin)
        laws = LogGamma.build(self.effects, S.One, S.One), Uniform.build([share], S.Zero, S.One)
        return {self.effect.name: path}, laws

    @property
    def uniforms(self) -> int:
        return 2

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        return _kanter(parameters[0], np.pi * p[:, :1], np.log(-np.log(p[:, 1:])), np.log, np.sin)


def _kanter(alpha: Any, angle: Any, log_exponential: Any, log: Any, sin: Any) -> Any:
    rest = 1 - alpha
    return (
        log(sin(alpha * angle))
        + (rest * (log(sin(rest * angle)) - log_exponential) - log(sin(angle))) / alpha
    )
