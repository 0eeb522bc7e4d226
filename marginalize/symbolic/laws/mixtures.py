"""Finite mixtures: weighted points and weighted normal laws."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import sympy
from sympy import Basic, Expr, Symbol, Tuple

from marginalize.errors import ModelError
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expressions import is_sequence
from marginalize.symbolic.kinks import differentiate
from marginalize.symbolic.laws.base import Law, floats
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
    """Discrete(effects, points, probs). With several effects each point is a list."""

    keywords: ClassVar[dict[str, Any]] = {"points": ..., "probs": ...}

    @classmethod
    def read(cls, effects: tuple[Symbol, ...], /, **given: Any) -> Self:
        probs, points = read_probabilities(given["probs"], "probs"), read_list(given["points"], "points")
        _same_length(points=points, probs=probs)
        rows = (read_vector(p if is_sequence(p) else [p], len(effects), "a point") for p in points)
        return cls.build(effects, probs, Tuple(*rows))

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
    """NormalMixture(effects, weights, means, and one of sds, covs): an entry for each component."""

    keywords: ClassVar[dict[str, Any]] = {"weights": ..., "means": ..., "sds": None, "covs": None}

    @classmethod
    def read(cls, effects: tuple[Symbol, ...], /, **given: Any) -> Self:
        if (given["sds"] is None) == (given["covs"] is None):
            raise ModelError("NormalMixture needs exactly one of sds and covs")
        keyword = "sd" if given["covs"] is None else "cov"
        weights, means = read_probabilities(given["weights"], "weights"), read_list(given["means"], "means")
        spreads = read_list(given[f"{keyword}s"], f"{keyword}s")
        _same_length(weights=weights, means=means, **{f"{keyword}s": spreads})
        parts = (
            Normal.read(effects, **{**Normal.keywords, "mean": mean, keyword: spread})
            for mean, spread in zip(means, spreads, strict=True)
        )
        return cls.build(effects, weights, Tuple(*parts))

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
