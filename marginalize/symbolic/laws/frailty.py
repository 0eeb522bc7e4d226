"""Laws of positive, multiplicative effects, and of their logarithms."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sympy import Expr, S, Symbol, exp, gamma, log, pi, sin, sqrt

from marginalize.symbolic.building import power
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws.base import Floats, ScalarLaw, Standardised
from marginalize.symbolic.laws.location_scale import Uniform


class Frailty(ScalarLaw):
    """A law whose parameters are all positive."""

    def requirements(self) -> Iterator[Condition]:
        return self.positive(*self.keywords)


class Gamma(Frailty):
    """Gamma(effect, shape, scale=1), with mean shape * scale."""

    keywords: ClassVar[dict[str, Any]] = {"shape": ..., "scale": 1}

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.Infinity

    def standard(self) -> Standardised:
        _, shape, scale = self.args
        return {self.effect.name: scale * self.effect}, (self.build(self.effects, shape, S.One),)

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
