"""Laws of positive, multiplicative effects, and of their logarithms."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import sympy
from sympy import Basic, Expr, S, Symbol, Tuple, atan, exp, gamma, log, pi, sin, sqrt

from marginalize.errors import ModelError
from marginalize.symbolic.building import apply, power, substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, pbeta, pgamma
from marginalize.symbolic.laws.base import Formula, Growth, Name, ScalarLaw, Standardised, Value
from marginalize.symbolic.laws.location_scale import Uniform
from marginalize.symbolic.numbers import Floats


class Frailty(ScalarLaw):
    """A law whose parameters are all positive."""

    integrates = Growth.POLYNOMIAL

    def requirements(self) -> Iterator[Condition]:
        return self.positive(*self.parameters)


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
    """The gamma law, by its shape and scale or by its mean and variance.

    effect: its name or symbol.
    shape, scale: both positive. The mean is shape*scale, and the scale is 1 unless given.
    mean, var: in their place. `var` may be 0, which makes the effect a constant.

    >>> import marginalize as mg
    >>> mg.expect("w**2", mg.Gamma("w", mean=1, var="theta")).expr
    theta + 1
    """

    def __new__(
        cls,
        effect: Name,
        /,
        *,
        shape: Value | None = None,
        scale: Value | None = None,
        mean: Value | None = None,
        var: Value | None = None,
    ) -> Self:
        if shape is not None and mean is None and var is None:
            return cls.read(effect, shape, 1 if scale is None else scale)
        if shape is not None or scale is not None or mean is None or var is None:
            raise ModelError("Gamma needs shape, with or without scale, or else mean and var")
        # A last, empty argument marks the two before it as mean and variance.
        return cls.build(*cls.read(effect, mean, var).args, Tuple())

    @property
    def parameters(self) -> dict[str, Basic]:
        keywords = ("mean", "var") if len(self.args) > 3 else ("shape", "scale")
        return dict(zip(keywords, self.args[1:], strict=False))

    def _shape_and_scale(self) -> tuple[Expr, Expr]:
        first, second = self.args[1:3]
        return (first**2 / second, second / first) if "var" in self.parameters else (first, second)

    def requirements(self) -> Iterator[Condition]:
        if "var" not in self.parameters:
            yield from super().requirements()
            return
        yield from self.positive("mean")
        yield self.require(self.args[2] >= 0, "var must not be negative")

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.Infinity

    def standard(self) -> Standardised:
        if self.parameters.get("var") == 0:
            return {self.effect.name: self.args[1]}, (self.build(self.effects, S.One, S.One),)
        shape, scale = self._shape_and_scale()
        return {self.effect.name: scale * self.effect}, (self.build(self.effects, shape, S.One),)

    def transform(self, p: Expr, s: Expr) -> Formula:
        return _gamma_transform(self.args[1], p, s)

    def partial_moment(self, order: int, x: Expr, is_upper: bool) -> Formula:
        below = pgamma(x, self.args[1] + order)
        return _rising(self.args[1], S(order)) * (1 - below if is_upper else below), S.true

    def needs_positive(self, x: Expr) -> bool:
        # The exponential law's are elementary there. A difference such as c - eta often has either sign.
        return (
            self.args[1] == 1
            and not x.has(sympy.Add)
            and not x.is_number
            and not x.could_extract_minus_sign()
        )

    def characteristic(self, t: Expr) -> tuple[Expr, Expr]:
        return power(1 + t**2, -self.args[1] / 2), self.args[1] * atan(t)

    @property
    def pdf(self) -> Expr | None:
        if self.parameters.get("var") == 0:
            return None
        w, (shape, scale) = self.effect, self._shape_and_scale()
        return w ** (shape - 1) * exp(-w / scale) / (apply(gamma, shape) * power(scale, shape))

    def draw(self, uniform: Floats) -> Floats:
        from scipy.special import gammaincinv

        if self.parameters.get("var") == 0:
            return np.full_like(uniform, float(self.args[1]))
        shape, scale = map(float, self._shape_and_scale())
        return scale * gammaincinv(shape, uniform)


class LogGamma(Frailty):
    """The law of the logarithm of a gamma variable.

    effect: its name or symbol.
    shape, scale: those of the gamma variable, both positive.

    >>> import marginalize as mg
    >>> mg.expect("exp(b)", mg.LogGamma("b", shape="k")).expr
    k
    """

    def __new__(cls, effect: Name, /, *, shape: Value, scale: Value = 1) -> Self:
        return cls.read(effect, shape, scale)

    def standard(self) -> Standardised:
        _, shape, scale = self.args
        return {self.effect.name: log(scale) + self.effect}, (self.build(self.effects, shape, S.One),)

    def transform(self, p: Expr, s: Expr) -> Formula:
        return _gamma_transform(self.args[1], p, s)

    def partial_moment(self, order: int, x: Expr, is_upper: bool) -> Formula | None:
        below = pgamma(exp(x), self.args[1])
        return None if order else (1 - below if is_upper else below, S.true)

    @property
    def pdf(self) -> Expr:
        _, shape, scale = self.args
        b = self.effect
        return exp(shape * b - exp(b) / scale) / (apply(gamma, shape) * power(scale, shape))

    @property
    def uniforms(self) -> int:
        return 2

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import gammaincinv

        # Gamma(k) is Gamma(k + 1) U**(1/k), whose logarithm does not underflow at a small shape.
        shape, scale = parameters
        return np.log(scale * gammaincinv(shape + 1, p[:, :1])) + np.log(p[:, 1:]) / shape


class InverseGaussian(Frailty):
    """The inverse Gaussian law.

    effect: its name or symbol.
    mean, shape: both positive. The variance is mean**3/shape.

    >>> import marginalize as mg
    >>> mg.expect("w**2", mg.InverseGaussian("w", mean=1, shape=2)).expr
    3/2
    """

    def __new__(cls, effect: Name, /, *, mean: Value, shape: Value) -> Self:
        return cls.read(effect, mean, shape)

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

    def partial_moment(self, order: int, x: Expr, is_upper: bool) -> Formula | None:
        _, mean, shape = self.args
        if order > 1 or x.is_nonpositive:
            return None
        side, root = -1 if is_upper else 1, sqrt(shape) / sqrt(x)
        mirrored = (-1) ** order * exp(2 * shape / mean) * Phi(-root * (x / mean + 1))
        return mean**order * (Phi(side * root * (x / mean - 1)) + side * mirrored), S.true

    def needs_positive(self, x: Expr) -> bool:
        return True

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
    """The beta law.

    effect: its name or symbol.
    a, b: the shapes, both positive.

    >>> import marginalize as mg
    >>> mg.expect("p", mg.Beta("p", a="a", b="c")).expr
    a/(a + c)
    """

    integrates = Growth.FINITE

    def __new__(cls, effect: Name, /, *, a: Value, b: Value) -> Self:
        return cls.read(effect, a, b)

    def transform(self, p: Expr, s: Expr) -> Formula:
        _, a, b = self.args
        kummer = S.One if s == 0 else sympy.hyper([a + p], [a + b + p], -s)
        return _rising(a, p) / _rising(a + b, p) * kummer, a + p > 0

    def partial_moment(self, order: int, x: Expr, is_upper: bool) -> Formula:
        _, a, b = self.args
        share = pbeta(1 - x, b, a + order) if is_upper else pbeta(x, a + order, b)
        return self.transform(S(order), S.Zero)[0] * share, S.true

    @property
    def support(self) -> tuple[Expr, Expr]:
        return S.Zero, S.One

    @property
    def pdf(self) -> Expr:
        (w,), a, b = self.args
        return w ** (a - 1) * (1 - w) ** (b - 1) * apply(gamma, a + b) / (apply(gamma, a) * apply(gamma, b))

    def quantile(self, p: Floats, *parameters: float) -> Floats:
        from scipy.special import betaincinv

        return betaincinv(*parameters, p)


class LogPositiveStable(Frailty):
    """The law of log W, for a positive stable W: E exp(-s W) = exp(-s**alpha).

    effect: its name or symbol.
    alpha: between 0 and 1.

    >>> import marginalize as mg
    >>> mg.expect("exp(-H*exp(b))", mg.LogPositiveStable("b", alpha="a")).expr
    exp(-H**a)
    """

    def __new__(cls, effect: Name, /, *, alpha: Value) -> Self:
        return cls.read(effect, alpha)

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
    """Kanter's representation of log W, which has no density in closed form.

    W = sin(alpha U) / sin(U)**(1/alpha) * (sin((1 - alpha) U) / E)**((1 - alpha)/alpha),
    with U uniform on (0, pi) and E exponential.
    """
    rest = 1 - alpha
    return (
        log(sin(alpha * angle))
        + (rest * (log(sin(rest * angle)) - log_exponential) - log(sin(angle))) / alpha
    )
