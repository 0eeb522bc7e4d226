"""Families of counts with no upper limit, and their zero-truncated forms."""

from typing import Any, ClassVar

import numpy as np
from sympy import Expr, S, exp, log, oo
from sympy.logic.boolalg import Boolean

from marginalize.model.families.base import Family, gamma, rising
from marginalize.model.links import LINKS, Linked, Range
from marginalize.render.phrases import Phrase
from marginalize.symbolic.building import power
from marginalize.symbolic.numbers import Floats


class Count(Family):
    """A family of counts whose sampler is one of SciPy's laws."""

    discrete = True

    def scipy_law(self, *inputs: Floats) -> Any:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        return self.scipy_law(*inputs).rvs(random_state=rng)


class Poisson(Count):
    """Poisson()."""

    name = "Poisson"

    def variance(self, at: Linked) -> Expr:
        return at.mu

    def density(self, y: Expr, at: Linked) -> Expr:
        return power(at.mu, y) * exp(-at.mu) / gamma(y + 1)

    def scipy_law(self, *inputs: Floats) -> Any:
        from scipy.stats import poisson

        return poisson(*inputs)


class NegativeBinomial(Count):
    """NegativeBinomial(size), with variance mu + mu**2 / size."""

    name = "negative binomial"
    aliases: ClassVar[tuple[str, ...]] = ("nbinom2", "negbin", "negbinomial", "nb")
    keywords = ("size",)

    def variance(self, at: Linked) -> Expr:
        return at.mu + at.mu**2 / self.values[0]

    def density(self, y: Expr, at: Linked) -> Expr:
        (size,) = self.values
        return _ways(y, size) * power(at.mu / size, y) * power(1 + at.mu / size, -size - y)

    def scipy_law(self, *inputs: Floats) -> Any:
        from scipy.stats import nbinom

        mu, size = inputs
        return nbinom(size, size / (size + mu))


class LinearNegativeBinomial(Count):
    """LinearNegativeBinomial(dispersion), with variance mu (1 + dispersion)."""

    name = "linear-variance negative binomial"
    aliases = ("nbinom1",)
    keywords = ("dispersion",)

    def variance(self, at: Linked) -> Expr:
        return at.mu * (1 + self.values[0])

    def density(self, y: Expr, at: Linked) -> Expr:
        (dispersion,) = self.values
        size = at.mu / dispersion
        return _ways(y, size) * power(dispersion / (1 + dispersion), y) * exp(-size * log(1 + dispersion))

    def scipy_law(self, *inputs: Floats) -> Any:
        from scipy.stats import nbinom

        mu, dispersion = inputs
        return nbinom(mu / dispersion, 1 / (1 + dispersion))


def _ways(y: Expr, size: Expr) -> Expr:
    return rising(size, y) / gamma(y + 1)


class Truncated(Count):
    """The family that follows it among a class's bases, given that the count is positive.

    The linked value is the mean before truncation.
    """

    @property
    def mean_range(self) -> Range:
        return S.One, oo

    def convention(self, mu: Expr) -> str:
        variance = super().variance(Linked(LINKS["identity"], mu))
        moments = "has mean ", mu, " and variance ", variance, "."
        return Phrase.of(
            "With ", mu, " the inverse link of the predictor, the count before truncation ", *moments
        )

    def _positive(self, at: Linked) -> Expr:
        return 1 - super().density(S.Zero, at)

    def mean(self, at: Linked) -> Expr:
        return at.mu / self._positive(at)

    def variance(self, at: Linked) -> Expr:
        return (super().variance(at) + at.mu**2) / self._positive(at) - self.mean(at) ** 2

    def possible(self, y: Expr) -> Boolean:
        return y >= 1

    def density(self, y: Expr, at: Linked) -> Expr:
        return super().density(y, at) / self._positive(at)

    def draw(self, rng: np.random.Generator, *inputs: Floats) -> Any:
        law = self.scipy_law(*inputs)
        # By inversion of the upper tail: rejection would not end where nearly every count is zero.
        return np.maximum(law.isf(law.sf(0) * (1 - rng.random(inputs[0].shape))), 1)


class TruncatedPoisson(Truncated, Poisson):
    """TruncatedPoisson()."""

    name = "zero-truncated Poisson"


class TruncatedNegativeBinomial(Truncated, NegativeBinomial):
    """TruncatedNegativeBinomial(size)."""

    name = "zero-truncated negative binomial"
    aliases = ("truncated_nbinom2",)


class TruncatedLinearNegativeBinomial(Truncated, LinearNegativeBinomial):
    """TruncatedLinearNegativeBinomial(dispersion)."""

    name = "zero-truncated linear-variance negative binomial"
    aliases = ("truncated_nbinom1",)
