"""A law given by the user's own density."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Self

import numpy as np
import sympy
from sympy import Expr, Rational, S, Symbol, Tuple

from marginalize.errors import DivergentError, ModelError
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.laws.base import Law, Name, ScalarLaw, Value
from marginalize.symbolic.laws.parameters import read_list
from marginalize.symbolic.numbers import Floats

_MASS_DIGITS = 30  # only an exact normalising constant passes
_INFINITIES = {"oo": S.Infinity, "inf": S.Infinity, "-oo": S.NegativeInfinity, "-inf": S.NegativeInfinity}


class Density(ScalarLaw):
    """The law with a density of your own.

    effect: its name or symbol.
    pdf: the density, which must integrate to exactly 1 over the support.
    support: the pair (low, high).

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.Density("b", pdf="3*(1 - b**2)/4", support=(-1, 1))).expr
    1/5
    """

    def __new__(cls, effect: Name, /, *, pdf: Value, support: Sequence[Value] = ("-inf", "inf")) -> Self:
        effects, ends = cls.read_effects(effect), read_list(support, "support")
        if len(effects) > 1 or len(ends) != 2:
            raise ModelError("Density is the law of one effect, and its support is a pair (low, high)")
        limits = Tuple(*(_INFINITIES.get(str(end).lower().lstrip("+")) or to_expr(end) for end in ends))
        if limits.has(*effects) or (limits[0] < limits[1]) is S.false:
            raise ModelError("the support of a Density is a pair (low, high) with low below high")
        law = cls.build(effects, to_expr(pdf), limits)
        if not law.free_symbols:
            law._check_mass()
        return law

    def _mass(self) -> Expr:
        from marginalize.symbolic.nodes.expectation import Expectation

        return Expectation(S.One, self)

    def _check_mass(self) -> None:
        try:
            mass = self._mass().integrate(_MASS_DIGITS + 5)
        except DivergentError:
            mass = S.Infinity
        if abs(mass - 1) > Rational(1, 10**_MASS_DIGITS):
            raise ModelError(f"the density of {self.effect} integrates to {mass.evalf(20)}, not exactly 1")

    def requirements(self) -> Iterator[Condition]:
        if self.free_symbols:
            low, high = self.support
            yield self.require(low < high, "the support must have low below high")
            mass, slack = self._mass(), Rational(1, 10**_MASS_DIGITS)
            yield self.require(sympy.And(mass < 1 + slack, mass > 1 - slack), "it must integrate to 1")

    @property
    def free_symbols(self) -> set[Symbol]:
        return super().free_symbols - {self.effect}

    @property
    def pdf(self) -> Expr:
        return self.args[1]

    @property
    def support(self) -> tuple[Expr, Expr]:
        return self.args[2].args

    def derivative(self, integrand: Expr, by: Symbol) -> Iterator[tuple[Expr, tuple[Law, ...]]]:
        yield from super().derivative(integrand, by)
        for sign, end in zip((-1, 1), self.support, strict=True):
            if end.has(by):
                yield sign * end.diff(by) * substitute(integrand * self.pdf, {self.effect.name: end}), ()

    def draw(self, uniform: Floats) -> Floats:
        from scipy.stats.sampling import NumericalInversePolynomial

        self._check_mass()
        low, high = map(float, self.support)
        formula = sympy.lambdify(
            self.effect, self.pdf.rewrite(sympy.erfc).rewrite(sympy.exp), "scipy", dummify=True
        )

        def pdf(x: float) -> float:
            with np.errstate(all="ignore"):
                return float(np.nan_to_num(formula(np.float64(x)), posinf=0))

        # The inversion needs a point with some density to start from.
        offsets = np.geomspace(1e-3, 1e6, 400)
        anchors = [end for end in (low, high, 0.0) if np.isfinite(end)]
        trials = [x for a in anchors for x in (*(a + offsets), *(a - offsets)) if low < x < high]
        try:
            inverse = NumericalInversePolynomial(
                SimpleNamespace(pdf=pdf),
                center=max(trials or [(low + high) / 2], key=pdf),
                domain=(low, high),
            )
        except RuntimeError as error:
            raise ModelError(f"cannot sample from the density of {self.effect}: {error}") from None
        return inverse.ppf(uniform)
