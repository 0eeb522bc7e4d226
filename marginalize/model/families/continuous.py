"""Families of measurements."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from sympy import Expr, Piecewise, S, exp, log, pi, sqrt
from sympy.logic.boolalg import Boolean

from marginalize.errors import ModelError
from marginalize.model.families import sampling
from marginalize.model.families.base import Family, gamma
from marginalize.model.links import ETA, POSITIVE, REAL, UNIT, Link, Linked, Range
from marginalize.symbolic.building import exponential, power
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.numbers import Floats


class Gaussian(Family):
    """Gaussian(sd): a normal response with mean mu and residual standard deviation sd.

    >>> import marginalize as mg
    >>> family = mg.families.Gaussian(sd=2)
    >>> model = mg.GLMM("1 + b", link="identity", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    5.00000
    """

    name = "Gaussian"
    aliases: ClassVar[tuple[str, ...]] = ("normal",)
    keywords = ("sd",)
    log_concave = ("identity",)
    labels: ClassVar[Mapping[str, str]] = {"sd": "standard deviation {}"}

    def convention(self, mu: Expr) -> str:
        return ""

    def density_requirements(self) -> Iterator[Condition]:
        yield self.require(self.values[0] > 0, "with sd 0 there is no density")

    def requirements(self) -> Iterator[Condition]:
        yield self.require(self.values[0] >= 0, "sd must not be negative")

    @property
    def linked_range(self) -> Range:
        return REAL

    def variance(self, at: Linked) -> Expr:
        return self.values[0] ** 2

    def latent_variance(self, link: Link) -> Expr | None:
        return self.values[0] ** 2 if link.formula == ETA else None

    def possible(self, y: Expr) -> Boolean:
        return S.true

    def density(self, y: Expr, at: Linked) -> Expr:
        (sd,) = self.values
        return exp(-((y - at.mu) ** 2) / (2 * sd**2)) / (sqrt(2 * pi) * sd)

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        return rng.normal(inputs[0], inputs[1])


class LogNormal(Gaussian):
    """LogNormal(sd): log Y is Gaussian, and the linked value is the mean of log Y.

    >>> import marginalize as mg
    >>> family = mg.families.LogNormal(sd=1)
    >>> model = mg.GLMM("1 + b", link="identity", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    348.831
    """

    name = "log-normal"
    aliases = ()
    labels: ClassVar[Mapping[str, str]] = {"sd": "standard deviation {} on the log scale"}

    def convention(self, mu: Expr) -> str:
        return "The inverse link gives the mean of `log(Y)`."

    @property
    def mean_range(self) -> Range:
        return POSITIVE

    def mean(self, at: Linked) -> Expr:
        return exponential(at.mu + self.values[0] ** 2 / 2)

    def variance(self, at: Linked) -> Expr:
        return (exp(self.values[0] ** 2) - 1) * self.mean(at) ** 2

    def unit_mean(self, at: Linked) -> tuple[Expr, Expr]:
        return at.mu, at.complement

    def possible(self, y: Expr) -> Boolean:
        return y > 0

    def density(self, y: Expr, at: Linked) -> Expr:
        return super().density(log(y), at) / y

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        return rng.lognormal(inputs[0], inputs[1])


class Gamma(Family):
    """Gamma(shape), with variance mu**2 / shape.

    >>> import marginalize as mg
    >>> family = mg.families.Gamma(shape=2)
    >>> model = mg.GLMM("1 + b", link="log", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    61.8117
    """

    name = "gamma"
    log_concave = ("log",)
    keywords = ("shape",)

    def variance(self, at: Linked) -> Expr:
        return at.mu**2 / self.values[0]

    def density(self, y: Expr, at: Linked) -> Expr:
        (shape,) = self.values
        return power(shape * y, shape) * power(at.mu, -shape) * exp(-shape * y / at.mu) / (y * gamma(shape))

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        mu, shape = inputs
        return mu * sampling.unit_gamma(rng, shape)


class InverseGaussian(Family):
    """InverseGaussian(shape), with variance mu**3 / shape.

    >>> import marginalize as mg
    >>> family = mg.families.InverseGaussian(shape=2)
    >>> model = mg.GLMM("1 + b", link="log", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    938.534
    """

    name = "inverse Gaussian"
    keywords = ("shape",)

    def variance(self, at: Linked) -> Expr:
        return at.mu**3 / self.values[0]

    def density(self, y: Expr, at: Linked) -> Expr:
        (shape,) = self.values
        return sqrt(shape / (2 * pi * y**3)) * exp(-shape * (y / at.mu - 1) ** 2 / (2 * y))

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        return sampling.inverse_gaussian(rng, *inputs)


class Beta(Family):
    """Beta(precision), with variance mu (1 - mu) / (1 + precision).

    >>> import marginalize as mg
    >>> family = mg.families.Beta(precision=3)
    >>> model = mg.GLMM("-1 + b", link="logit", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    0.0778379
    """

    name = "beta"
    aliases = ("beta_family",)
    keywords = ("precision",)

    @property
    def linked_range(self) -> Range:
        return UNIT

    def variance(self, at: Linked) -> Expr:
        return at.mu * at.complement / (1 + self.values[0])

    def possible(self, y: Expr) -> Boolean:
        return (y > 0) & (y < 1)

    def density(self, y: Expr, at: Linked) -> Expr:
        (precision,) = self.values
        a, b = precision * at.mu, precision * at.complement
        return gamma(precision) / (gamma(a) * gamma(b)) * power(y, a - 1) * power(1 - y, b - 1)

    def sampler_inputs(self, at: Linked) -> tuple[Expr, ...]:
        return self.values[0] * at.mu, self.values[0] * at.complement

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        return sampling.beta(rng, *inputs)[0]


class Tweedie(Family):
    """Tweedie(dispersion, power), with variance dispersion * mu**power.

    For a power between 1 and 2 it is a Poisson sum of gamma variables, which gives the sampler and the mass
    at zero. The density is an infinite series, and is not offered.

    >>> import marginalize as mg
    >>> family = mg.families.Tweedie(dispersion=2, power=1.5)
    >>> model = mg.GLMM("1 + b", link="log", family=family, random=mg.Normal("b", sd=1))
    >>> print(model.variance().reference(digits=6))
    62.1218
    """

    name = "Tweedie"
    keywords = ("dispersion", "power")

    def requirements(self) -> Iterator[Condition]:
        dispersion, exponent = self.values
        yield self.require(dispersion > 0, "dispersion must be positive")
        yield self.require(exponent >= 1, "power must be at least 1")

    def variance(self, at: Linked) -> Expr:
        dispersion, exponent = self.values
        return dispersion * power(at.mu, exponent)

    def possible(self, y: Expr) -> Boolean:
        return y >= 0

    def zero_mass(self, at: Linked) -> Expr:
        dispersion, exponent = self.values
        if (exponent >= 2) is S.true:
            return S.Zero
        mass = exp(-power(at.mu, 2 - exponent) / (dispersion * (2 - exponent)))
        return Piecewise((mass, exponent < 2), (0, True))

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        mu, dispersion, exponent = inputs
        if not np.all((exponent > 1) & (exponent < 2)):
            raise ModelError("the Tweedie family can be sampled only for a power between 1 and 2")
        terms = sampling.poisson(rng, mu ** (2 - exponent) / (dispersion * (2 - exponent)))
        scale = dispersion * (exponent - 1) * mu ** (exponent - 1)
        return rng.gamma(terms * (2 - exponent) / (exponent - 1), scale)
