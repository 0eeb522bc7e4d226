"""Laws on the real line or an interval that are a standard shape, shifted and stretched."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

import numpy as np
from sympy import (
    Abs,
    Expr,
    S,
    atan,
    bernoulli,
    binomial,
    cos,
    cosh,
    exp,
    factor_terms,
    gamma,
    pi,
    sin,
    sinh,
    tan,
    tanh,
)

from marginalize.symbolic.building import apply
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, expit, phi
from marginalize.symbolic.laws.base import Formula, Growth, Name, ScalarLaw, Standardised, Value
from marginalize.symbolic.numbers import Floats


class LocationScale(ScalarLaw):
    """loc + scale * z, where z has `unit_pdf`."""

    def unit_pdf(self, z: Expr) -> Expr:
        raise NotImplementedError

    def requirements(self) -> Iterator[Condition]:
        yield self.require(self.args[2] >= 0, "scale must not be negative")

    def standard(self) -> Standardised:
        _, loc, scale, *shape = self.args
        return {self.effect.name: loc + scale * self.effect}, (
            self.build(self.effects, S.Zero, S.One, *shape),
        )

    @property
    def pdf(self) -> Expr:
        loc, scale = self.args[1:3]
        return self.unit_pdf((self.effect - loc) / scale) / scale

    def draw(self, uniform: Floats) -> Floats:
        loc, scale, *shape = map(float, self.args[1:])
        return loc + scale * self.quantile(uniform, *shape)


class Laplace(LocationScale):
    """The Laplace law, whose standard density is exp(-|z|)/2.

    effect: its name or symbol.
    loc, scale: the effect is loc + scale*z, with scale >= 0.

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.Laplace("b", scale="s")).expr
    2*s**2
    """

    integrates = Growth.POLYNOMIAL
    symmetric = True

    def __new__(cls, effect: Name, /, *, loc: Value = 0, scale: Value = 1) -> Self:
        return cls.read(effect, loc, scale)

    def transform(self, p: Expr, s: Expr) -> Formula | None:
        return (1 / (1 - p**2), Abs(p) < 1) if s == 0 else None

    def absolute_moment(self, r: Expr) -> Formula:
        return apply(gamma, r + 1), r > -1

    def unit_pdf(self, z: Expr) -> Expr:
        return exp(-Abs(z)) / 2

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        return np.sign(0.5 - p) * np.log(2 * np.minimum(p, 1 - p))


class Logistic(LocationScale):
    """The logistic law, whose standard distribution function is expit(z).

    effect: its name or symbol.
    loc, scale: the effect is loc + scale*z, with scale >= 0.

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.Logistic("b")).expr
    pi**2/3
    """

    integrates = Growth.POLYNOMIAL
    symmetric = True

    def __new__(cls, effect: Name, /, *, loc: Value = 0, scale: Value = 1) -> Self:
        return cls.read(effect, loc, scale)

    def transform(self, p: Expr, s: Expr) -> Formula | None:
        return (pi * p / sin(pi * p), Abs(p) < 1) if s == 0 else None

    def moment(self, order: int) -> Formula:
        return _logistic_moment(order), S.true

    def cdf(self, x: Expr) -> Expr:
        return expit(x)

    def unit_pdf(self, z: Expr) -> Expr:
        return expit(z) * expit(-z)

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        return np.log(p / (1 - p))


def _logistic_moment(order: int) -> Expr:
    return S.Zero if order % 2 else abs((2**order - 2) * bernoulli(order)) * pi**order


class Cauchy(LocationScale):
    """The Cauchy law, whose standard density is 1/(pi (1 + z**2)).

    effect: its name or symbol.
    loc, scale: the effect is loc + scale*z, with scale >= 0.

    >>> import marginalize as mg
    >>> mg.expect("cos(b)", mg.Cauchy("b", scale="s")).expr
    exp(-s)
    """

    symmetric = True

    def __new__(cls, effect: Name, /, *, loc: Value = 0, scale: Value = 1) -> Self:
        return cls.read(effect, loc, scale)

    def moment(self, order: int) -> Formula:
        return S.Zero, S.false

    def absolute_moment(self, r: Expr) -> Formula:
        return 1 / cos(pi * r / 2), Abs(r) < 1

    def characteristic(self, t: Expr) -> tuple[Expr, Expr]:
        return exp(-Abs(t)), S.Zero

    def cdf(self, x: Expr) -> Expr:
        return S.Half + atan(x) / pi

    def unit_pdf(self, z: Expr) -> Expr:
        return 1 / (pi * (1 + z**2))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        return np.tan(np.pi * (p - 0.5))


class SkewNormal(LocationScale):
    """The skew-normal law, whose standard density is 2 phi(z) Phi(shape z).

    effect: its name or symbol.
    loc, scale: the effect is loc + scale*z, with scale >= 0.
    shape: any real number; 0 gives the normal law.

    >>> import marginalize as mg
    >>> mg.expect("b", mg.SkewNormal("b", shape=1)).expr
    1/sqrt(pi)
    """

    integrates = Growth.EXPONENTIAL

    def __new__(cls, effect: Name, /, *, loc: Value = 0, scale: Value = 1, shape: Value) -> Self:
        return cls.read(effect, loc, scale, shape)

    def unit_pdf(self, z: Expr) -> Expr:
        return 2 * phi(z) * Phi(self.args[3] * z)

    @property
    def uniforms(self) -> int:
        return 2

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import ndtri

        # A half-normal and a normal variable, weighted shape to 1.
        (shape,) = parameters
        return (ndtri(p[:, 1:]) - shape * ndtri(p[:, :1] / 2)) / np.hypot(1, shape)


class Uniform(ScalarLaw):
    """The uniform law on an interval.

    effect: its name or symbol.
    low, high: the ends, with low <= high.

    >>> import marginalize as mg
    >>> mg.expect("u**2", mg.Uniform("u", low=0, high=1)).expr
    1/3
    """

    integrates = Growth.EXPONENTIAL
    symmetric = True

    def __new__(cls, effect: Name, /, *, low: Value, high: Value) -> Self:
        return cls.read(effect, low, high)

    def transform(self, p: Expr, s: Expr) -> Formula | None:
        return (sinh(p) / p, S.true) if s == 0 else None

    def absolute_moment(self, r: Expr) -> Formula:
        return 1 / (r + 1), r > -1

    def requirements(self) -> Iterator[Condition]:
        low, high = self.support
        yield self.require(high - low >= 0, "low must not exceed high")

    def standard(self) -> Standardised:
        low, high = self.support
        path = (low + high) / 2 + (high - low) / 2 * self.effect
        return {self.effect.name: path}, (self.build(self.effects, S.NegativeOne, S.One),)

    @property
    def support(self) -> tuple[Expr, Expr]:
        return self.args[1], self.args[2]

    @property
    def pdf(self) -> Expr:
        return 1 / (self.args[2] - self.args[1])

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        low, high = parameters
        return low + (high - low) * p


class Bridge(ScalarLaw):
    """The bridge law, whose density is sin(pi phi) / (2 pi (cosh(phi b) + cos(pi phi))).

    effect: its name or symbol.
    phi: between 0 and 1. The population-averaged logit is phi times the cluster's.

    >>> import marginalize as mg
    >>> mg.expect("expit(eta + b)", mg.Bridge("b", phi="f")).expr
    expit(eta*f)
    """

    integrates = Growth.POLYNOMIAL
    symmetric = True

    def __new__(cls, effect: Name, /, *, phi: Value) -> Self:
        return cls.read(effect, phi)

    def transform(self, p: Expr, s: Expr) -> Formula | None:
        rate = self.args[1]
        holds = S.false if (Abs(p) - 1).is_nonnegative else Abs(p) < rate
        return (sin(pi * p) / (rate * sin(pi * p / rate)), holds) if s == 0 else None

    def moment(self, order: int) -> Formula:
        # The effect plus a standard logistic variable is logistic with scale 1/phi.
        moments: list[Expr] = []
        for n in range(order + 1):
            lower = sum(binomial(n, k) * moment * _logistic_moment(n - k) for k, moment in enumerate(moments))
            moments.append((_logistic_moment(n) / self.args[1] ** n - lower).expand())
        return factor_terms(moments[-1]), S.true

    def cdf(self, x: Expr) -> Expr:
        rate = self.args[1]
        return S.Half + atan(tan(pi * rate / 2) * tanh(rate * x / 2)) / (pi * rate)

    def requirements(self) -> Iterator[Condition]:
        yield from self.positive("phi")
        yield self.require(self.args[1] < 1, "phi must be below 1")

    @property
    def pdf(self) -> Expr:
        rate = self.args[1]
        return sin(pi * rate) / (2 * pi * (cosh(rate * self.effect) + cos(pi * rate)))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        (rate,) = parameters
        return np.log(np.sin(np.pi * rate * p) / np.sin(np.pi * rate * (1 - p))) / rate
