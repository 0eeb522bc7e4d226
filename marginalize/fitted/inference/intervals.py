"""Standard errors, intervals and bands for the sampling uncertainty of the estimates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from marginalize.errors import ModelError
from marginalize.symbolic.numbers import Floats

_DIRECTIONS = 20_000  # gives the sup-t critical value to about 0.2%
_BLOCK = 256  # rows at a time, to bound the memory


@dataclass(frozen=True)
class Scale:
    """The range of a quantity, and the map of it onto the whole line on which intervals are symmetric."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def name(self) -> str:
        bounded = math.isfinite(self.low) + math.isfinite(self.high)
        return ("natural", "log", "logit" if self.low == 0 else "atanh")[bounded]

    def forward(self, values: Floats) -> Floats:
        """log(value - low) - log(high - value), less the term of an infinite end."""
        if self.name == "natural":
            return values
        above, below = self._gaps(values)
        return np.log(above) - np.log(below)

    def _gaps(self, values: Floats) -> tuple[Floats, Floats]:
        # A value that has rounded to an end is taken as the nearest double inside.
        def gap(difference: Floats, end: float) -> Floats:
            if math.isinf(end):
                return np.ones_like(values)
            return np.maximum(difference, max(abs(end) * 2.0**-53, 1e-300))

        return gap(values - self.low, self.low), gap(self.high - values, self.high)

    def stretch(self, values: Floats) -> Floats:
        """The derivative of `forward`."""
        if self.name == "natural":
            return np.ones_like(values)
        above, below = self._gaps(values)
        return math.isfinite(self.low) / above + math.isfinite(self.high) / below

    def around(self, centre: Floats, half: Floats) -> tuple[Floats, Floats]:
        """The interval that reaches `half` to each side of `centre` on this scale."""
        lower, upper = (self._back(self.forward(centre) + sign * half) for sign in (-1, 1))
        return np.where(half > 0, np.minimum(lower, centre), centre), np.where(
            half > 0, np.maximum(upper, centre), centre
        )

    def _back(self, values: Floats) -> Floats:
        if self.name == "natural":
            return values
        if self.name != "log":
            return self.low + (self.high - self.low) * special.expit(values)
        with np.errstate(over="ignore"):
            return self.low + np.exp(values) if math.isfinite(self.low) else self.high - np.exp(-values)


@dataclass(frozen=True)
class Intervals:
    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    remarks: tuple[str, ...] = ()


def square_root(cov: Floats) -> Floats:
    """A matrix A with A A' = cov, which may be singular. Parameters may differ widely in size."""
    se = np.sqrt(np.diag(cov))
    unit = np.where(se > 0, se, 1)
    values, vectors = np.linalg.eigh(cov / np.outer(unit, unit))
    # The symmetric root is unique, so a seed gives the same draws whatever signs LAPACK picks.
    return se[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def delta(
    estimate: Floats, gradient: Floats, cov: Floats, scale: Scale, level: float, simultaneous: bool, seed: int
) -> Intervals:
    """se**2 = g' cov g for each column g of `gradient`; the interval is symmetric on `scale`.

    An unknown covariance (NaN) is given its worst value, |g_i g_j| se_i se_j, so that the standard error is
    an upper bound; a band is then Bonferroni's.
    """
    size = np.abs(gradient).max(axis=0, initial=0)
    unit = gradient / np.where(size > 0, size, 1)  # the squares of a tail's 1e-200 would underflow
    unknown, known = np.isnan(cov), np.nan_to_num(cov)
    worst = unknown * np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    variance = (unit * (known @ unit) + np.abs(unit) * (worst @ np.abs(unit))).sum(axis=0)
    se = size * np.sqrt(np.maximum(variance, 0))
    remarks = []
    critical = -special.ndtri((1 - level) / 2)
    if worst.any():
        remarks.append("conservative, as correlations of the estimates are unknown")
    if simultaneous and worst.any():
        critical = -special.ndtri((1 - level) / 2 / max(len(estimate), 1))
        remarks.append(f"Bonferroni's critical value {critical:.2f} bounds the sup-t one")
    elif simultaneous:
        critical = sup_t(unit.T @ square_root(known), level, seed)
        remarks.append(f"critical value {critical:.2f}")
    with np.errstate(over="ignore"):
        lower, upper = scale.around(estimate, critical * se * scale.stretch(estimate))
    # As an estimate nears an end of the range, such as an ICC of 0, its interval tends to the whole range.
    if (at_end := (estimate <= scale.low) | (estimate >= scale.high)).any():
        lower, upper = np.where(at_end, scale.low, lower), np.where(at_end, scale.high, upper)
        remarks.append("an estimate at the end of its range gets the whole range")
    return Intervals(estimate, se, lower, upper, tuple(remarks))


def sup_t(loadings: Floats, level: float, seed: int) -> float:
    """The `level` quantile of max_i |a_i'z| / |a_i| over the rows a_i, for standard normal z.

    With z = r u, r is chi-distributed and is integrated exactly; only the direction u is sampled. The result
    is held between the pointwise value and Bonferroni's, which bound it.
    """
    norms = np.linalg.norm(loadings, axis=1)
    rows = loadings[norms > 0] / norms[norms > 0, None]
    low, high = (float(-special.ndtri((1 - level) / 2 / count)) for count in (1, max(len(rows), 1)))
    if len(rows) < 2:
        return low
    _, singular, basis = np.linalg.svd(rows, full_matrices=False)
    rows = rows @ basis[singular > 1e-8 * singular[0]].T
    rank = rows.shape[1]
    directions = np.random.default_rng(seed).standard_normal((rank, _DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    reach = np.zeros(_DIRECTIONS)
    for start in range(0, len(rows), _BLOCK):
        np.maximum(reach, np.abs(rows[start : start + _BLOCK] @ directions).max(axis=0), out=reach)
    while high - low > 1e-4:
        middle = (low + high) / 2
        covered = special.chdtr(rank, (middle / reach) ** 2).mean() >= level
        low, high = (low, middle) if covered else (middle, high)
    return high


def fewest_draws(level: float) -> int:
    """Each tail must hold a draw."""
    return math.ceil(round(2 / (1 - level), 6))


def require_enough(count: int, level: float) -> None:
    if count < (needed := fewest_draws(level)):
        raise ModelError(f"a {100 * level:g}% interval needs at least {needed} draws, but there are {count}")


def from_draws(
    estimate: Floats | None, blocks: Iterable[Floats], scale: Scale, level: float, simultaneous: bool
) -> Intervals:
    """Percentile intervals, or the band whose half-width on `scale` is a common multiple of the draws' sd.

    The multiple is the smallest that keeps the share `level` of whole curves inside. Each block holds every
    draw for some of the rows. Without an `estimate`, the draws' median is the estimate.
    """
    parts, start = [], 0
    worst: Floats | float = 0.0
    for block in blocks:
        lower, centre, upper = np.quantile(block, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
        if estimate is not None:
            centre = estimate[start : start + block.shape[1]]
        start += block.shape[1]
        spread = np.zeros_like(centre)
        if simultaneous:
            deviations = scale.forward(block) - scale.forward(centre)
            spread = _sd(deviations)
            worst = np.maximum(worst, (np.abs(deviations) / np.where(spread > 0, spread, np.inf)).max(axis=1))
        parts.append((centre, _sd(block), lower, upper, spread))
    centre, se, lower, upper, spread = np.concatenate(parts, axis=1)
    if not simultaneous:
        return Intervals(centre, se, lower, upper)
    critical = float(np.quantile(worst, level, method="higher"))
    return Intervals(
        centre, se, *scale.around(centre, critical * spread), (f"critical value {critical:.2f}",)
    )


def _sd(block: Floats) -> Floats:
    deviations = block - block[0]  # exactly zero where nothing varies
    size = np.abs(deviations).max(axis=0)
    return size * (deviations / np.where(size > 0, size, 1)).std(axis=0, ddof=1)
