"""An estimand's values at the estimates, with the digits that cancellation took from doubles put back."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from marginalize.derivation import derive
from marginalize.errors import AccuracyError, MarginalizeError
from marginalize.fitted.quantities.estimands import Estimand
from marginalize.symbolic.building import locked
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.numbers import Floats

TOLERANCE = 1e-10  # relative, of an estimate in a table
_EXACT_TERMS = 200  # in one table: each takes some milliseconds


class Estimates(NamedTuple):
    """`rounding` bounds the errors of the values in doubles. `remarks` tell of any that stay too large."""

    values: Floats
    rounding: Floats
    remarks: list[str]


def finite(values: Floats, what: str) -> Floats:
    if not np.isfinite(values).all():
        row = np.argmin(np.isfinite(np.atleast_2d(values)).all(axis=0)) + 1
        raise AccuracyError(f"the {what} on row {row} is undefined or beyond the range of doubles")
    return values


def estimates_of(estimand: Estimand, estimates: Mapping[str, float]) -> Estimates:
    """Rows whose terms cancel are computed again in exact numbers, the worst first."""
    values, rounding = estimand.values(estimates)
    finite(values, "estimate")
    rough = rounding > TOLERANCE * np.abs(values)
    rows, budget = np.flatnonzero(rough), _EXACT_TERMS
    for row in rows[np.argsort(np.abs(values[rows]) / rounding[rows])].tolist():
        if (budget := budget - estimand.cost(row)) < 0:
            break
        with suppress(MarginalizeError):
            if abs((exact := _exactly(estimand, estimates, row)) - values[row]) <= 100 * rounding[row]:
                values[row], rough[row] = exact, False
    if not rough.any():
        return Estimates(values, rounding, [])
    values[rough & (np.abs(values) <= rounding)] = 0
    count, error = int(rough.sum()), 2 * rounding[rough].max()
    remark = (
        f"terms cancel on {count:,} row{'s' * (count > 1)}, where the estimate is right to within {error:.0e}"
    )
    return Estimates(values, rounding, [remark])


@locked
def _exactly(estimand: Estimand, estimates: Mapping[str, float], row: int) -> float:
    problem = estimand.exact({name: to_expr(value) for name, value in estimates.items()}, row)
    return float(problem if problem.is_Rational else derive(problem).reference(digits=14))
