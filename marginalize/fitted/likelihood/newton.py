"""Newton's method for a maximum, in terms that do not depend on the parameters' units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from marginalize.symbolic.numbers import Floats

_SINGULAR = 1e-11  # an eigenvalue of the information scaled to a unit diagonal: below it, rounding dominates
_HALVINGS = 40
_OVERFLOWS = 3  # of the derivatives, at points with a good value, before a step is given up
_LARGEST_LOG_STEP = 2.0  # a likelihood is often flat in a large dispersion, and a leap there is not undone


@dataclass(frozen=True, eq=False)
class Expansion:
    """A function to second order at a point."""

    point: Floats
    value: float
    gradient: Floats
    hessian: Floats

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value + self.gradient.sum() + self.hessian.sum()))

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats, Floats]:
        units = np.sqrt(abs(self.hessian.diagonal()))
        units[units == 0] = 1
        # Far from the maximum a diagonal entry can all but vanish, and the others overflow on this scale.
        values, vectors = np.linalg.eigh((-self.hessian / units / units[:, None]).clip(-1e100, 1e100))
        return values, vectors, units

    @property
    def is_negative_definite(self) -> bool:
        return bool(self._spectrum[0][0] > _SINGULAR)

    @property
    def flattest(self) -> Floats:
        """Each parameter's share in the direction of least curvature."""
        return self._spectrum[1][:, 0] ** 2

    @cached_property
    def root(self) -> Floats:
        """A square root of `covariance`."""
        values, vectors, units = self._spectrum
        return vectors / units[:, None] / np.sqrt(np.maximum(abs(values), _SINGULAR))

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of minus the Hessian, with its eigenvalues made positive so that a step goes uphill."""
        return self.root @ self.root.T

    @cached_property
    def step(self) -> Floats:
        return self.covariance @ self.gradient

    @property
    def distance(self) -> float:
        """The length of the step in standard errors, which bounds that of each parameter."""
        return float(np.sqrt(abs(self.gradient @ self.step)))

    def change_from(self, other: "Expansion") -> Floats:
        """For each parameter, the largest change in its covariances, relative to the standard errors."""
        errors = np.sqrt(self.covariance.diagonal())
        return (abs(self.covariance - other.covariance) / errors / errors[:, None]).max(axis=1)


def ascend(
    expand: Callable[[Floats], Expansion],
    value: Callable[[Floats], float],
    here: Expansion,
    *,
    logged: NDArray[np.bool_],
    steps: int,
    within: float,
    slack: float,
) -> Expansion:
    """Take up to `steps` damped steps, until the maximum seems `within` so many standard errors.

    A step may lose `slack`, the error in the values. The caller judges whether the end is a maximum.
    """
    for _ in range(steps):
        if not here.is_finite or here.distance <= within:
            break
        step = here.step / max(1, abs(here.step[logged]).max(initial=0) / _LARGEST_LOG_STEP)
        floor, overflows = here.value - slack, 0
        for halvings in range(_HALVINGS):
            point = here.point + step / 2**halvings
            if halvings and not value(point) >= floor:
                continue
            if (there := expand(point)).is_finite and there.value >= floor:
                break
            if (overflows := overflows + 1) > _OVERFLOWS:
                return here
        else:
            break
        here = there
    return here
