"""The normal and Student t laws: a linear form of several effects has a law of the same kind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np
import sympy
from sympy import Basic, Expr, S, Symbol, Tuple, gamma, pi, sqrt

from marginalize.errors import ModelError
from marginalize.symbolic.building import apply, power
from marginalize.symbolic.conditions import Condition, PositiveSemidefinite
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.functions import Phi, expit, phi, pt
from marginalize.symbolic.laws.base import Formula, Growth, Law, Names, Standardised, Value, Values, floats
from marginalize.symbolic.laws.frailty import Gamma
from marginalize.symbolic.laws.parameters import is_matrix, read_correlation, read_symmetric, read_vector
from marginalize.symbolic.numbers import Floats

_ENTIRE = (Phi, phi, expit, sympy.exp, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh, sympy.tanh, sympy.erf)


class Elliptical(Law):
    """centre + A z, where A A' = `matrix` and z is spherical.

    The args are effects, centre, matrix, and what the matrix was given as: nothing, the scales, or the scales
    and correlations. Those keep their own requirements, so that a negative scale can still be refused.
    """

    spread_name: ClassVar[str]
    symmetric = True

    @property
    def centre(self) -> tuple[Expr, ...]:
        return self.args[1].args

    @property
    def matrix(self) -> Tuple:
        return self.args[2]

    def like(
        self, effects: Sequence[Symbol], centre: Sequence[Expr], matrix: Sequence[Sequence[Expr]]
    ) -> Self:
        """A law of the same kind for other effects."""
        return self.build(effects, Tuple(*centre), _rows(matrix), Tuple(), *self.args[4:])

    def restricted(self, kept: Sequence[int]) -> Self:
        def part(entries: Tuple) -> Tuple:
            return Tuple(*(part(own) if isinstance(own := entries[i], Tuple) else own for i in kept))

        factors = Tuple(*map(part, self.args[3][: len(kept)]))  # a single effect has no correlations
        return self.build(*map(part, self.args[:3]), factors, *self.args[4:])

    def requirements(self) -> Iterator[Condition]:
        if not self.args[3]:
            for i, row in enumerate(self.matrix):
                yield self.require(row[i] >= 0, "a variance must not be negative")
            if any(entry != 0 for i, row in enumerate(self.matrix) for entry in row[:i]):
                holds = PositiveSemidefinite(self.matrix)
                yield self.require(holds, "the matrix must be positive semidefinite")
            return
        scales, *correlations = self.args[3]
        for scale in scales:
            yield self.require(scale >= 0, f"{self.spread_name} must not be negative")
        for matrix in correlations:
            entries = dict.fromkeys(entry for i, row in enumerate(matrix) for entry in row[:i])
            # Among n effects, one common correlation is at least -1/(n - 1).
            least = -S.One / (len(scales) - 1 if len(entries) == 1 else 1)
            for entry in entries:
                yield self.require(sympy.And(entry >= least, entry <= 1), f"corr must be from {least} to 1")
            if len(entries) > 1:
                yield self.require(PositiveSemidefinite(matrix), "corr must be positive semidefinite")

    def cholesky(self) -> list[list[Expr]]:
        """The lower triangular A. It divides by leading minors, which may vanish at some points."""
        if not self.args[3]:
            return _cholesky(self.matrix)
        scales, *correlations = self.args[3]
        if not correlations:
            return _diagonal(scales)
        return [[s * entry for entry in row] for s, row in zip(scales, _cholesky(*correlations), strict=True)]

    def standard(self) -> Standardised:
        paths = {
            effect.name: centre + self.radius() * sum(a * z for a, z in zip(row, self.effects, strict=True))
            for effect, centre, row in zip(self.effects, self.centre, self.cholesky(), strict=True)
        }
        return paths, self.spherical()

    def constants(self) -> dict[str, Expr]:
        return {b.name: self.centre[i] for i, b in enumerate(self.effects) if self.matrix[i][i] == 0}

    def radius(self) -> Expr:
        return S.One

    def spherical(self) -> tuple[Law, ...]:
        """Independent laws for the z, and for any variable in `radius`."""
        return tuple(self.like([effect], [S.Zero], [[S.One]]) for effect in self.effects)

    def unit_pdf(self, z: Expr) -> Expr:
        raise NotImplementedError

    @property
    def pdf(self) -> Expr | None:
        if len(self.effects) > 1:
            return None
        scale = self.cholesky()[0][0]
        return self.unit_pdf((self.effects[0] - self.centre[0]) / scale) / scale

    def correlate(self, uniform: Floats) -> Floats:
        """Centred normal draws whose covariance is the matrix, which may be singular."""
        from scipy.special import ndtri

        values, vectors = np.linalg.eigh(floats(self.matrix))
        # The largest direction comes first, where quasi-random points are most even.
        return ndtri(uniform) @ (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]


def _rows(matrix: Sequence[Sequence[Expr]]) -> Tuple:
    return Tuple(*(Tuple(*row) for row in matrix))


def _diagonal(entries: Sequence[Expr]) -> list[list[Expr]]:
    return [[entry if i == j else S.Zero for j in range(len(entries))] for i, entry in enumerate(entries)]


def _cholesky(matrix: Tuple) -> list[list[Expr]]:
    size, rest = len(matrix), [list(row) for row in matrix]
    factor = [[S.Zero] * size for _ in range(size)]
    for j in range(size):
        pivot = rest[j][j]
        if pivot == 0:
            continue
        factor[j][j] = sqrt(pivot)
        for i in range(j + 1, size):
            factor[i][j] = rest[i][j] / sqrt(pivot)
            for k in range(j + 1, i + 1):
                rest[i][k] -= rest[i][j] * rest[k][j] / pivot
    return factor


def _from_scales(scales: Tuple, correlation: Tuple | None = None) -> tuple[Tuple, Tuple]:
    if correlation is None:
        return _rows(_diagonal([scale**2 for scale in scales])), Tuple(scales)
    matrix = [[scales[i] * r * scales[j] for j, r in enumerate(row)] for i, row in enumerate(correlation)]
    return _rows(matrix), Tuple(scales, correlation)


class Normal(Elliptical):
    """The normal law of one or several effects. Give one of `sd`, `var` and `cov`.

    effects: a name or symbol, or a list of them.
    mean, sd, var: one value for all effects, or one for each. Zero variance is fine.
    corr: with `sd`, the correlation of every pair or a correlation matrix. Without it they are independent.
    cov: a positive semidefinite matrix, which may be singular.

    >>> import marginalize as mg
    >>> mg.expect("u*w", mg.Normal(["u", "w"], sd=["s1", "s2"], corr="r")).expr
    r*s1*s2
    """

    spread_name = "sd"
    integrates = Growth.EXPONENTIAL

    def __new__(
        cls,
        effects: Names,
        /,
        *,
        mean: Values = 0,
        sd: Values = None,
        var: Values = None,
        cov: Values = None,
        corr: Values = None,
    ) -> Self:
        size = len(symbols := cls.read_effects(effects))
        if sum(given is not None for given in (sd, var, cov)) != 1:
            raise ModelError("Normal needs exactly one of sd, var and cov")
        if corr is not None and (sd is None or size == 1):
            raise ModelError("corr goes with sd, and with two or more effects")
        if sd is not None:
            correlation = None if corr is None else read_correlation(corr, size)
            spread = _from_scales(read_vector(sd, size, "sd"), correlation)
        elif var is not None:
            spread = _rows(_diagonal(read_vector(var, size, "var"))), Tuple()
        else:
            spread = read_symmetric(cov, size, "cov"), Tuple()
        return cls.build(symbols, read_vector(mean, size, "mean"), *spread)

    @classmethod
    def of(cls, effects: Sequence[Symbol], mean: Sequence[Expr], cov: Sequence[Sequence[Expr]]) -> Normal:
        """The law from finished expressions."""
        return cls.build(effects, Tuple(*mean), _rows(cov), Tuple())

    @property
    def parameters(self) -> dict[str, Basic]:
        if len(self.effects) > 1:
            return {"mean": self.args[1], "cov": self.matrix}
        return {"mean": self.centre[0], "var": self.matrix[0][0]}

    def unit_pdf(self, z: Expr) -> Expr:
        return phi(z)

    def absolute_moment(self, r: Expr) -> Formula:
        return power(S(2), r / 2) * apply(gamma, (r + 1) / 2) / sqrt(pi), r > -1

    def derivative(self, integrand: Expr, by: Symbol) -> Iterator[tuple[Expr, tuple[Law, ...]]]:
        """For a smooth integrand, by Price's theorem, which also holds at variance zero."""
        if not _is_smooth(integrand, set(self.effects)):
            yield from super().derivative(integrand, by)
            return
        total = S.Zero
        for effect, mean, row in zip(self.effects, self.centre, self.matrix, strict=True):
            total += mean.diff(by) * integrand.diff(effect)
            for other, entry in zip(self.effects, row, strict=True):
                if entry.has(by):
                    total += entry.diff(by) * integrand.diff(effect, other) / 2
        yield total, (self,)

    def draw(self, uniform: Floats) -> Floats:
        return floats(self.centre) + self.correlate(uniform)


def _is_smooth(expr: Expr, effects: set[Symbol]) -> bool:
    """True only where the expression has derivatives of every order at all real values of the effects."""
    if expr.is_Atom or not expr.free_symbols & effects:
        return True
    if isinstance(expr, sympy.Pow | sympy.log):
        base = expr.args[0]
        whole = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
        if not (whole or base.is_positive or _is_truncation(base)):
            return False
    elif not isinstance(expr, (sympy.Add, sympy.Mul, sympy.atan, sympy.erfc, *_ENTIRE)):
        return False
    return all(_is_smooth(arg, effects) for arg in expr.args)


def _is_truncation(expr: Expr) -> bool:
    """Whether this is 1 - exp(negative), the chance of a positive count, whose sign SymPy cannot tell."""
    rest = 1 - expr
    return isinstance(rest, sympy.exp) and bool(rest.args[0].is_negative)


class StudentT(Elliptical):
    """Student's t law: loc + scale*t, not rescaled to variance 1. Several effects share one chi-square.

    effects: a name or symbol, or a list of them.
    df: the degrees of freedom, positive.
    loc: one value for all effects, or one for each.
    scale: likewise, or the scale matrix.

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.StudentT("b", df="n")).expr
    n/(n - 2)
    """

    spread_name = "scale"

    def __new__(cls, effects: Names, /, *, df: Value, loc: Values = 0, scale: Values = 1) -> Self:
        size = len(symbols := cls.read_effects(effects))
        if is_matrix(scale):
            spread = read_symmetric(scale, size, "scale"), Tuple()
        else:
            spread = _from_scales(read_vector(scale, size, "scale"))
        return cls.build(symbols, read_vector(loc, size, "loc"), *spread, to_expr(df))

    @property
    def df(self) -> Expr:
        return self.args[4]

    @property
    def parameters(self) -> dict[str, Basic]:
        if len(self.effects) > 1:
            return {"df": self.df, "loc": self.args[1], "scale": self.matrix}
        return {"df": self.df, "loc": self.centre[0], "scale": self.cholesky()[0][0]}

    def requirements(self) -> Iterator[Condition]:
        yield self.require(self.df > 0, "df must be positive")
        yield from super().requirements()

    def unit_pdf(self, z: Expr) -> Expr:
        df = self.df
        height = apply(gamma, (df + 1) / 2) / (apply(gamma, df / 2) * sqrt(pi * df))
        return height * power(1 + z**2 / df, -(df + 1) / 2)

    def moment(self, order: int) -> Formula:
        value = (
            S.Zero
            if order % 2
            else sympy.prod((k - 1) * self.df / (self.df - k) for k in range(2, order + 1, 2))
        )
        return value, self.df > order

    def absolute_moment(self, r: Expr) -> Formula:
        gammas = apply(gamma, (r + 1) / 2) * apply(gamma, (self.df - r) / 2) / apply(gamma, self.df / 2)
        return power(self.df, r / 2) * gammas / sqrt(pi), sympy.And(r > -1, r < self.df)

    def partial_moment(self, order: int, x: Expr, is_upper: bool) -> Formula:
        """By parts, as (df + b**2) times the density has the slope -(df - 1) b times the density."""
        df, x = self.df, x if is_upper else -x
        edge = df * self.unit_pdf(S.Zero) * power(1 + x**2 / df, (1 - df) / 2)
        moments = [pt(-x, df), edge / (df - 1)]
        for n in range(2, order + 1):
            moments.append((x ** (n - 1) * edge + (n - 1) * df * moments[n - 2]) / (df - n))
        return (1 if is_upper else -1) ** order * moments[order], df > order

    @property
    def _precision(self) -> Symbol:
        return Symbol(f"{self.effects[0].name} precision", positive=True)

    def radius(self) -> Expr:
        return S.One if len(self.effects) == 1 else 1 / sqrt(self._precision)

    def spherical(self) -> tuple[Law, ...]:
        if len(self.effects) == 1:
            return super().spherical()
        normals = (Normal.of([effect], [S.Zero], [[S.One]]) for effect in self.effects)
        return (*normals, Gamma.build([self._precision], self.df / 2, 2 / self.df))

    @property
    def uniforms(self) -> int:
        return len(self.effects) + 1

    def draw(self, uniform: Floats) -> Floats:
        from scipy.special import gammaincinv

        half = float(self.df) / 2
        return floats(self.centre) + self.correlate(uniform[:, :-1]) / np.sqrt(
            gammaincinv(half, uniform[:, -1:]) / half
        )
