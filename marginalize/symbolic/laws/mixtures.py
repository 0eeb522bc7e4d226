"""Finite mixtures: weighted points and weighted normal laws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import sympy
from sympy import Basic, Expr, Symbol, Tuple

from marginalize.errors import ModelError
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import is_sequence
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.laws.base import Law, Names, Values, floats
from marginalize.symbolic.laws.elliptical import Normal
from marginalize.symbolic.laws.parameters import ROUNDING, read_list, read_probabilities, read_vector
from marginalize.symbolic.numbers import Floats

Term = tuple[Expr, tuple[Law, ...]]


class Mixture(Law):
    """A law whose expectations are weighted sums. The args are effects, weights, parts."""

    @property
    def weights(self) -> tuple[Expr, ...]:
        return self.args[1].args

    def components(self, integrand: Expr) -> Iterator[tuple[Expr, Term]]:
        """E[integrand] as weights with the (integrand, laws) that each multiplies."""
        raise NotImplementedError

    def requirements(self) -> Iterator[Condition]:
        for weight in self.weights:
            # At doubles, 1 - p - q can fall just below the zero that was meant.
            least = -ROUNDING if weight.is_Add else 0
            yield self.require(weight >= least, "a probability must not be negative")
        total = sympy.expand(sympy.Add(*self.weights))
        shown = total.evalf(15) if total.is_number else total
        yield self.require(
            sympy.And(total <= 1 + ROUNDING, total >= 1 - ROUNDING),
            f"the probabilities must sum to 1, but sum to {sympy.sstr(shown, full_prec=False)}",
        )

    def choose(self, uniform: Floats) -> Any:
        return np.searchsorted(np.cumsum(floats(self.weights))[:-1], uniform, side="right")


def _same_length(**lists: Any) -> None:
    if len({len(entries) for entries in lists.values()}) > 1:
        counts = ", ".join(f"{len(entries)} {name}" for name, entries in lists.items())
        raise ModelError(f"the lists must have one length, but there are {counts}")


class Discrete(Mixture):
    """A law on finitely many points.

    effects: a name or symbol, or a list of them.
    points: the values. With several effects each point is a list.
    probs: their probabilities, which sum to 1.

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.Discrete("b", points=[0, 2], probs=["1 - p", "p"])).expr
    4*p
    """

    def __new__(cls, effects: Names, /, *, points: Values, probs: Values) -> Self:
        symbols = cls.read_effects(effects)
        probs, points = read_probabilities(probs, "probs"), read_list(points, "points")
        _same_length(points=points, probs=probs)
        rows = (read_vector(p if is_sequence(p) else [p], len(symbols), "a point") for p in points)
        return cls.build(symbols, probs, Tuple(*rows))

    def restricted(self, kept: Sequence[int]) -> Self:
        effects, *points = (Tuple(*(row[i] for i in kept)) for row in (self.effects, *self.points))
        return self.build(effects, self.args[1], Tuple(*points))

    @property
    def points(self) -> Tuple:
        return self.args[2]

    @property
    def parameters(self) -> dict[str, Basic]:
        points = self.points if len(self.effects) > 1 else Tuple(*(point[0] for point in self.points))
        return {"points": points, "probs": self.args[1]}

    def _at(self, integrand: Expr, point: Tuple) -> Expr:
        return substitute(integrand, {effect.name: x for effect, x in zip(self.effects, point, strict=True)})

    def components(self, integrand: Expr) -> Iterator[tuple[Expr, Term]]:
        for weight, point in zip(self.weights, self.points, strict=True):
            if weight != 0:
                yield weight, (self._at(integrand, point), ())

    def derivative(self, integrand: Expr, by: Symbol) -> Iterator[Term]:
        for weight, point in zip(self.weights, self.points, strict=True):
            speeds = {b: x.diff(by) for b, x in zip(self.effects, point, strict=True)}
            moved = sum(differentiate(integrand, b) * speed for b, speed in speeds.items())
            yield self._at(weight.diff(by) * integrand + weight * moved, point), ()

    @property
    def uniforms(self) -> int:
        return 1

    def draw(self, uniform: Floats) -> Floats:
        return floats(self.points)[self.choose(uniform[:, 0])]


class NormalMixture(Mixture):
    """A mixture of normal laws. Give one of `sds` and `covs`.

    effects: a name or symbol, or a list of them.
    weights: the probabilities of the components, which sum to 1.
    means, sds, covs: for each component, what `Normal` takes as mean, sd or cov.

    >>> import marginalize as mg
    >>> mg.expect("b**2", mg.NormalMixture("b", weights=[0.5, 0.5], means=[-1, 1], sds=[1, 3])).expr
    6
    """

    def __new__(
        cls, effects: Names, /, *, weights: Values, means: Values, sds: Values = None, covs: Values = None
    ) -> Self:
        symbols = cls.read_effects(effects)
        if (sds is None) == (covs is None):
            raise ModelError("NormalMixture needs exactly one of sds and covs")
        keyword = "sd" if covs is None else "cov"
        weights, means = read_probabilities(weights, "weights"), read_list(means, "means")
        spreads = read_list(sds if covs is None else covs, f"{keyword}s")
        _same_length(weights=weights, means=means, **{f"{keyword}s": spreads})
        parts = (Normal(symbols, mean=m, **{keyword: own}) for m, own in zip(means, spreads, strict=True))
        return cls.build(symbols, weights, Tuple(*parts))

    def restricted(self, kept: Sequence[int]) -> Self:
        parts = [part.restricted(kept) for part in self.parts]
        return self.build(parts[0].effects, self.args[1], Tuple(*parts))

    @property
    def parts(self) -> tuple[Normal, ...]:
        return self.args[2].args

    @property
    def parameters(self) -> dict[str, Basic]:
        means = Tuple(*(part.parameters["mean"] for part in self.parts))
        if len(self.effects) > 1:
            return {"weights": self.args[1], "means": means, "covs": Tuple(*(p.matrix for p in self.parts))}
        return {
            "weights": self.args[1],
            "means": means,
            "sds": Tuple(*(p.cholesky()[0][0] for p in self.parts)),
        }

    def requirements(self) -> Iterator[Condition]:
        yield from super().requirements()
        for part in self.parts:
            yield from part.requirements()

    def components(self, integrand: Expr) -> Iterator[tuple[Expr, Term]]:
        for weight, part in zip(self.weights, self.parts, strict=True):
            if weight != 0:
                yield weight, (integrand, (part,))

    def derivative(self, integrand: Expr, by: Symbol) -> Iterator[Term]:
        for weight, part in zip(self.weights, self.parts, strict=True):
            yield weight.diff(by) * integrand, (part,)
            yield from ((weight * term, laws) for term, laws in part.derivative(integrand, by))

    @property
    def uniforms(self) -> int:
        return len(self.effects) + 1

    def draw(self, uniform: Floats) -> Floats:
        draws = np.stack([part.draw(uniform[:, 1:]) for part in self.parts])
        return draws[self.choose(uniform[:, 0]), np.arange(len(uniform))]
