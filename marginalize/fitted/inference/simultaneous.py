"""The law of the largest standardised error of several estimates, for sup-t bands and adjusted p-values."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from marginalize.symbolic.numbers import Floats

_DIRECTIONS = 20_000  # gives the critical value to about 0.2%
_POOLED = 20  # directions of nearly the same reach that are taken as one
_BLOCK = 256  # rows at a time, to bound the memory
_RELIABLE = 0.2  # of a tail probability, the most that the furthest pool of directions may account for


@dataclass(frozen=True, eq=False)
class LargestError:
    """max_i |a_i'z| / |a_i| over `count` rows a_i, for a standard normal or t vector z.

    With z = r u, the length r is integrated exactly and only the direction u is sampled: `reach` holds the
    maxima at r = 1. Without it, and in a tail beyond the sample, the law is Bonferroni's bound.
    """

    count: int
    rank: int = 1
    reach: Floats | None = None

    @classmethod
    def of(cls, loadings: Floats, seed: int) -> "LargestError":
        norms = np.linalg.norm(loadings, axis=1)
        rows = loadings[norms > 0] / norms[norms > 0, None]
        if len(rows) < 2:
            return cls(1)
        _, singular, basis = np.linalg.svd(rows, full_matrices=False)
        rows = rows @ basis[singular > 1e-8 * singular[0]].T
        if (rank := rows.shape[1]) == 1:
            return cls(1)
        directions = np.random.default_rng(seed).standard_normal((rank, _DIRECTIONS))
        directions /= np.linalg.norm(directions, axis=0)
        reach = np.zeros(_DIRECTIONS)
        for start in range(0, len(rows), _BLOCK):
            np.maximum(reach, np.abs(rows[start : start + _BLOCK] @ directions).max(axis=0), out=reach)
        return cls(len(rows), rank, np.sort(reach).reshape(-1, _POOLED).mean(axis=1))

    def tail(self, statistic: Floats, df: Floats) -> Floats:
        """The probability of exceeding each statistic, with that row's degrees of freedom."""
        single = 2 * special.stdtr(df, -statistic)
        bound = np.minimum(self.count * single, 1)
        if self.reach is None:
            return bound
        found = np.empty(len(statistic))
        for start in range(0, len(found), _BLOCK):
            own = slice(start, start + _BLOCK)
            with np.errstate(over="ignore"):
                squares = (statistic[own, None] / self.reach) ** 2
            tails = special.chdtrc(self.rank, squares)
            finite = np.isfinite(df[own])
            tails[finite] = special.fdtrc(self.rank, df[own][finite, None], squares[finite] / self.rank)
            found[own] = np.where(
                tails[:, -1] < _RELIABLE * tails.sum(axis=1), tails.mean(axis=1), bound[own]
            )
        return found.clip(single, bound)

    def quantile(self, level: float, df: Floats) -> Floats:
        """The critical value for each row's degrees of freedom."""
        if self.reach is not None:
            with np.errstate(over="ignore"):
                df = np.exp(np.log(df).round(2))  # to 1%, so that a long table needs few searches
        distinct, place = np.unique(df, return_inverse=True)
        low, high = (-special.stdtrit(distinct, (1 - level) / 2 / count) for count in (1, self.count))
        while self.reach is not None and (high - low > 1e-5 * high).any():
            middle = (low + high) / 2
            enough = self.tail(middle, distinct) <= 1 - level
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high[place]
