"""Calling the function under test, whatever it does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marginalize.symbolic.numbers import Floats

_PROBES = 8
DOUBLE = np.dtype(np.float64)


class _BadResult(Exception):
    """The function returned something other than one real number for each point."""


@dataclass(frozen=True)
class Candidate:
    """A function of keyword arguments, with the way to call it."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    vectorized: bool = True
    dtype: np.dtype[Any] = DOUBLE  # of the arguments

    def __call__(self, points: Floats) -> tuple[Floats, list[str]]:
        """The values, and for each point what went wrong there, if anything."""
        if self.vectorized or len(points) == 1:
            return self._isolating(points)
        return _joined([self._isolating(point[None]) for point in points])

    def adapted(self, points: Floats) -> "Candidate":
        """For scalars, if the function raises on every one of several small arrays."""
        for pair in _probes(points):
            try:
                self._raw(pair)
            except Exception:
                continue
            return self
        return replace(self, vectorized=False)

    def precision(self, points: Floats) -> np.dtype[Any]:
        """The shorter of the types of the arguments and of the results."""
        for pair in _probes(points):
            try:
                found = np.asarray(self._raw(pair)).dtype
            except Exception:
                continue  # reported when the point itself is tried
            if found.kind == "f" and found.itemsize < self.dtype.itemsize:
                return found
        return self.dtype

    def _raw(self, points: Floats) -> Any:
        # These are copies, as the function may write to them.
        columns: list[Any] = [column.astype(self.dtype) for column in points.T]
        if not self.vectorized:
            columns = [float(column[0]) if self.dtype == DOUBLE else column[0] for column in columns]
        with np.errstate(all="ignore"):
            return self.function(**dict(zip(self.names, columns, strict=True)))

    def _values(self, points: Floats) -> Floats:
        result = self._raw(points)
        array = np.asarray(result)
        if result is None or array.dtype.kind not in "fiubO":
            raise _BadResult(
                f"returned {type(result).__name__ if array.ndim == 0 else array.dtype}, not real"
            )
        if self.vectorized and self.names and array.shape != (len(points),):
            raise _BadResult(f"returned shape {array.shape} for inputs of shape {(len(points),)}")
        if array.size != len(points):
            raise _BadResult(f"returned shape {array.shape} for scalar inputs")
        return np.where(np.ma.getmask(result), np.nan, array.astype(np.float64)).reshape(-1)

    def _isolating(self, points: Floats) -> tuple[Floats, list[str]]:
        """Halve an array on which the function raises, until the points to blame stand alone."""
        try:
            return self._values(points), [""] * len(points)
        except _BadResult as error:
            problem = str(error)
        except Exception as error:
            problem = f"raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            if len(points) > 1:
                values, problems = _joined([self._isolating(half) for half in np.array_split(points, 2)])
                if any(problems):
                    return values, problems
                problem += f" (on an array of {len(points)} points, but not on either half alone)"
        return np.full(len(points), np.nan), [problem] * len(points)


def _probes(points: Floats) -> list[Floats]:
    """Arrays of one point twice. Arrays of length one would pass for scalars."""
    return [points[[row, row]] for row in np.linspace(len(points) - 1, 0, _PROBES).astype(int)]


def _joined(parts: list[tuple[Floats, list[str]]]) -> tuple[Floats, list[str]]:
    return np.concatenate([values for values, _ in parts]), [p for _, problems in parts for p in problems]
