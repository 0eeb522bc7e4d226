"""What a table reports: curves on rows, averaged over a population, and combined into contrasts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marginalize.fitted.quantities.curves import ESTIMATE, SPREAD, Arrays, Curve
from marginalize.symbolic.numbers import Floats

_BLOCK = 2**20  # values at a time, to bound the memory


@dataclass(frozen=True, eq=False)
class Average:
    """For each of `size` rows, a curve's weighted mean over the members of a population.

    A covariate comes either from `rows` or from `members`. With no population there is one member, with none.
    """

    curve: Curve
    rows: Arrays
    size: int
    members: Arrays
    weights: Floats

    @classmethod
    def of(cls, curve: Curve, rows: Arrays, size: int, members: Arrays, weights: Floats) -> "Average":
        """Members that the curve cannot tell apart are merged."""
        rows = {name: column for name, column in rows.items() if name in curve.covariates}
        names = sorted(curve.covariates.difference(rows))
        if not names:
            return cls(curve, rows, size, {}, np.ones(1))
        distinct, group = _distinct({name: members[name] for name in names})
        return cls(curve, rows, size, distinct, np.bincount(group, weights).astype(np.float64))

    def _blocks(self, span: range, depth: int) -> Iterator[tuple[dict[str, Floats], Floats]]:
        step = max(_BLOCK // (depth * len(span)), 1)
        for start in range(0, len(self.weights), step):
            weights = self.weights[start : start + step]
            rows = {
                name: np.repeat(column[span.start : span.stop], len(weights))
                for name, column in self.rows.items()
            }
            members = {
                name: np.tile(column[start : start + step], len(span))
                for name, column in self.members.items()
            }
            yield {**rows, **members}, weights

    def values(self, draws: Arrays, count: int, span: range, rtol: float = SPREAD) -> Floats:
        parts = (
            _mean(self._on_distinct(draws, count, rows, rtol), count, len(span), weights)
            for rows, weights in self._blocks(span, count)
        )
        return sum(parts, next(parts))

    def _on_distinct(self, draws: Arrays, count: int, rows: Arrays, rtol: float) -> Floats:
        """The curve's values. With many draws it pays to integrate once for rows that are alike."""
        if count == 1 or not rows:
            return self.curve.values(draws, rows, rtol)
        distinct, group = _distinct(rows)
        values = self.curve.values(draws, distinct, rtol)
        return values if values.shape[1] == 1 else values[:, group]

    def gradient(self, point: Arrays, span: range) -> Floats:
        parts = (
            _mean(self.curve.gradient(point, rows, len(span) * len(weights)), len(point), len(span), weights)
            for rows, weights in self._blocks(span, len(point) + 1)
        )
        return sum(parts, next(parts))


def _distinct(rows: Arrays) -> tuple[dict[str, Floats], Any]:
    """The different rows, and the position among them of each row."""
    table, group = np.unique(np.column_stack(list(rows.values())), axis=0, return_inverse=True)
    return dict(zip(rows, table.T, strict=True)), group.ravel()


def _mean(values: Floats, lines: int, size: int, weights: Floats) -> Floats:
    spread = np.broadcast_to(values, (lines, size * len(weights)))
    return spread * weights if len(weights) == 1 else spread.reshape(lines, size, len(weights)) @ weights


@dataclass(frozen=True, eq=False)
class Estimand:
    """The sum of sign * average over `terms`, or with `multiply` the product of average ** sign."""

    terms: tuple[tuple[int, Average], ...]
    multiply: bool = False

    @property
    def size(self) -> int:
        return self.terms[0][1].size

    @property
    def parameters(self) -> frozenset[str]:
        return frozenset(name for _, average in self.terms for name in average.curve.parameters)

    def _spans(self, depth: int) -> Iterator[range]:
        step = max(_BLOCK // depth, 1)
        return (range(start, min(start + step, self.size)) for start in range(0, self.size, step))

    def _combine(self, parts: list[Floats]) -> Floats:
        total = parts[0]
        with np.errstate(all="ignore"):
            for (sign, _), part in zip(self.terms[1:], parts[1:], strict=True):
                total = (
                    total + sign * part if not self.multiply else total * part if sign > 0 else total / part
                )
        return total

    def blocks(self, draws: Arrays, rtol: float = SPREAD) -> Iterator[Floats]:
        """The values at every draw, for a few rows at a time."""
        count = len(next(iter(draws.values()), [0]))
        for span in self._spans(count):
            yield self._combine([average.values(draws, count, span, rtol) for _, average in self.terms])

    def values(self, estimates: Mapping[str, float], rtol: float = ESTIMATE) -> Floats:
        return np.concatenate([block[0] for block in self.blocks(_one_draw(estimates), rtol)])

    def gradient(self, estimates: Mapping[str, float]) -> Floats:
        """One line for each of the estimates, one column for each row."""
        point, found = _one_draw(estimates), []
        for span in self._spans(len(point) + 1):
            rates = [sign * average.gradient(point, span) for sign, average in self.terms]
            if self.multiply:
                parts = [average.values(point, 1, span) for _, average in self.terms]
                with np.errstate(all="ignore"):
                    rates = [
                        rate / part * self._combine(parts) for rate, part in zip(rates, parts, strict=True)
                    ]
            found.append(sum(rates[1:], rates[0]))
        return np.concatenate(found, axis=1)


def _one_draw(estimates: Mapping[str, float]) -> dict[str, Floats]:
    return {name: np.array([value]) for name, value in estimates.items()}
