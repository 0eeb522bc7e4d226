"""What a check found."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from marginalize.checking.calling import DOUBLE
from marginalize.checking.grids import Range
from marginalize.checking.plot import draw_errors
from marginalize.checking.region import clean_box
from marginalize.checking.rows import DIVERGENT, Row, as_doubles
from marginalize.errors import ModelError
from marginalize.symbolic.numbers import Floats

_SHOWN = 5


@dataclass(frozen=True)
class Tolerance:
    """A value passes if its error is at most atol + rtol * |true value|."""

    rtol: float
    atol: float = 0.0

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise ModelError(f"{name} must be a finite number from 0 up, not {value!r}")
        if not self.rtol and not self.atol:
            raise ModelError("rtol and atol are both zero, so even a correctly rounded value would fail")

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}" + (f", atol {self.atol:g}" if self.atol else "")


@dataclass(frozen=True)
class Case:
    """One point of a check. `expected` is decimal text; `problem` says why there is no error to measure."""

    point: dict[str, float]
    got: float
    expected: str
    relative_error: float
    problem: str

    def __str__(self) -> str:
        """A line for a list of test cases."""
        remark = self.problem or f"got {self.got!r}, relative error {self.relative_error:.2g}"
        return f"({self.point!r}, {self.expected or None}),  # {remark}"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A function's `values` beside the reference `rows`. It is true if the check passed.

    Typical errors are medians over the first `sampled` points; later points come from searching.

    `check` and `check_results` return one. Print it for a summary.

    >>> import marginalize as mg
    >>> mean = mg.expect("exp(b)", mg.Normal("b", var="v"))
    >>> report = mg.check(lambda v: 1 + v / 2, mean, {"v": [0, 0.001, 0.1, 1]}, rtol=1e-6)
    >>> report.passed, report.failures, report.worst_point
    (False, 2, {'v': 1.0})
    """

    names: tuple[str, ...]
    rows: Sequence[Row]
    values: Floats
    faults: Sequence[str]  # why the function gave no value, or ""
    tolerance: Tolerance
    sampled: int
    dtype: np.dtype[Any] = DOUBLE
    notes: tuple[str, ...] = ()

    @cached_property
    def points(self) -> Floats:
        """A row for each point, and a column for each of `names`."""
        return np.array([row.inputs for row in self.rows]).reshape(len(self.rows), len(self.names))

    @cached_property
    def _truth(self) -> tuple[Floats, Floats]:
        nearest, rest = np.array([as_doubles(row) for row in self.rows]).T
        return nearest, rest

    @cached_property
    def _size(self) -> Floats:
        """The true magnitude, within the type's normal range: below it, numbers have fewer digits."""
        limits = np.finfo(self.dtype)
        return np.nan_to_num(np.clip(abs(self._truth[0]), float(limits.tiny), float(limits.max)), nan=1.0)

    @cached_property
    def absolute_errors(self) -> Floats:
        """Infinite where the function failed, and NaN where there is no reference."""
        nearest, rest = self._truth
        with np.errstate(all="ignore"):
            errors = abs(self.values - nearest - rest)
            errors[np.isinf(self.values) & (self.values == nearest.astype(self.dtype))] = 0  # true overflow
        errors[np.isnan(errors)] = np.inf
        for index, row in enumerate(self.rows):
            if row.failure.startswith(DIVERGENT):
                errors[index] = np.inf if np.isfinite(self.values[index]) else 0
            elif row.failure:
                errors[index] = np.nan
        return errors

    @cached_property
    def relative_errors(self) -> Floats:
        """The relative error at each point."""
        with np.errstate(over="ignore"):
            return self.absolute_errors / self._size

    @cached_property
    def ulp_errors(self) -> Floats:
        """In units of the last place of the true value."""
        with np.errstate(over="ignore"):
            return self.absolute_errors / np.ldexp(
                float(np.finfo(self.dtype).eps), np.frexp(self._size)[1] - 1
            )

    @cached_property
    def excess(self) -> Floats:
        """Each error as a multiple of what the tolerance allows there."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            ratio = self.relative_errors / (self.tolerance.rtol + self.tolerance.atol / self._size)
        return np.where(np.isinf(self.absolute_errors), np.inf, ratio)

    @property
    def failures(self) -> int:
        """How many points miss the tolerance."""
        return int(np.count_nonzero(self.excess > 1))

    @property
    def unchecked(self) -> int:
        """How many points have no reference value. Any such point keeps the check from passing."""
        return int(np.count_nonzero(np.isnan(self.excess)))

    @property
    def passed(self) -> bool:
        """Whether every point was checked and meets the tolerance."""
        return not self.failures and not self.unchecked

    def __bool__(self) -> bool:
        return self.passed

    @property
    def max_relative_error(self) -> float:
        """The largest relative error; inf where the function gave no usable value."""
        return _largest(self.relative_errors)

    @property
    def max_absolute_error(self) -> float:
        """The largest absolute error."""
        return _largest(self.absolute_errors)

    @property
    def max_ulp_error(self) -> float:
        """The largest error in units of the last place."""
        return _largest(self.ulp_errors)

    @property
    def typical_relative_error(self) -> float:
        """The median relative error over the first grid."""
        return self._typical(self.relative_errors)

    @property
    def typical_absolute_error(self) -> float:
        """The median absolute error over the first grid."""
        return self._typical(self.absolute_errors)

    @property
    def typical_ulp_error(self) -> float:
        """The median error in units of the last place, over the first grid."""
        return self._typical(self.ulp_errors)

    def _typical(self, errors: Floats) -> float:
        known = np.sort(errors[: self.sampled][~np.isnan(errors[: self.sampled])])
        return float(known[len(known) // 2]) if len(known) else math.nan

    @property
    def worst_point(self) -> dict[str, float]:
        """The inputs that are furthest beyond the tolerance, or nearest to it."""
        return self.worst(1)[0].point

    def worst(self, count: int = _SHOWN) -> list[Case]:
        """The `count` points that are furthest beyond the tolerance, or nearest to it, worst first.

        >>> import marginalize as mg
        >>> mean = mg.expect("exp(b)", mg.Normal("b", var="v"))
        >>> report = mg.check(lambda v: 1 + v / 2, mean, {"v": [0, 0.001, 0.1, 1]}, rtol=1e-6)
        >>> [case.point for case in report.worst(2)]
        [{'v': 1.0}, {'v': 0.1}]
        """
        return [self._case(int(index)) for index in np.argsort(-self.excess, kind="stable")[:count]]

    def _case(self, index: int) -> Case:
        row = self.rows[index]
        point = dict(zip(self.names, row.inputs, strict=True))
        error = float(self.relative_errors[index])
        return Case(point, float(self.values[index]), row.value, error, self._problem(index))

    def _problem(self, index: int) -> str:
        failure, value = self.rows[index].failure, self.values[index]
        if np.isnan(self.excess[index]):
            return f"no reference ({failure})"
        if not np.isinf(self.absolute_errors[index]):
            return ""
        if failure:
            return "gave a finite number where the expectation does not exist"
        return self.faults[index] or (
            "gave a finite number for overflow" if np.isfinite(value) else f"gave {value}"
        )

    @cached_property
    def _clean(self) -> Floats:
        return self.points[clean_box(self.points, np.where(np.isnan(self.excess), np.inf, self.excess))]

    @property
    def region(self) -> dict[str, Range] | None:
        """Ranges within which every point tried meets the tolerance, or None if no point does."""
        if not len(self._clean):
            return None
        return {n: (float(x.min()), float(x.max())) for n, x in zip(self.names, self._clean.T, strict=True)}

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A matplotlib figure of the relative error against each input, also saved if a path is given.

        >>> import marginalize as mg
        >>> mean = mg.expect("exp(b)", mg.Normal("b", var="v"))
        >>> report = mg.check(lambda v: 1 + v / 2, mean, {"v": [0, 0.001, 0.1, 1]}, rtol=1e-6)
        >>> figure = report.plot("errors.png")
        """
        return draw_errors(self, path)

    @property
    def verdict(self) -> str:
        total = len(self.rows)
        if self.failures:
            return f"FAILED at {self.failures:,} of {total:,} points ({self.tolerance})"
        if self.unchecked:
            return f"UNDECIDED: no reference at {self.unchecked:,} of {total:,} points ({self.tolerance})"
        return f"passed at all {total:,} points ({self.tolerance})"

    def __str__(self) -> str:
        lines = [self.verdict, f"  {'error':<9}{'largest':>10}{'typical':>10}"]
        measures = {
            "relative": self.relative_errors,
            "absolute": self.absolute_errors,
            "ULP": self.ulp_errors,
        }
        for name, errors in measures.items():
            lines.append(f"  {name:<9}{_largest(errors):>10.2g}{self._typical(errors):>10.2g}")
        problems = Counter(self._problem(int(index)) for index in np.flatnonzero(~np.isfinite(self.excess)))
        lines += [f"At {n:,} of the points: {problem}" for problem, n in problems.most_common(3) if problem]
        if not self.passed:
            lines.append(self._where())
        lines += [*self.notes, "Worst inputs, with the true values:"]
        shown = min(max(self.failures, 1), _SHOWN)
        return "\n".join(lines + [f"  {case}" for case in self.worst(shown)])

    __repr__ = __str__

    def _where(self) -> str:
        if (region := self.region) is None:
            return "The tolerance holds at none of the points."
        limits = [
            f"{low:.6g} <= {name} <= {high:.6g}" if low < high else f"{name} = {low:.6g}"
            for name, (low, high) in region.items()
        ]
        return f"The tolerance holds at all {len(self._clean):,} points tried with {', '.join(limits)}."


def _largest(errors: Floats) -> float:
    return float(np.fmax.reduce(errors))
