"""Where a quantity is wanted: some rows, set on the members of a population."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.data.columns import Columns
from marginalize.errors import ModelError
from marginalize.fitted.design.doubles import derivative, evaluate, holds
from marginalize.fitted.design.encoding import encode, factor_of, require_columns
from marginalize.fitted.quantities.curves import Curve
from marginalize.fitted.quantities.estimands import Average
from marginalize.fitted.record.record import FitRecord
from marginalize.symbolic.building import locked, names_in, substitute
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.binding import Binding
from marginalize.symbolic.numbers import Floats


@locked
def shift_in(fit: FitRecord, name: str, value: Any) -> Expr | None:
    """The expression in a value such as "age + 5" of a numeric covariate. None for any other value."""
    if name in fit.levels or name not in fit.covariates or not isinstance(value, str | Expr):
        return None
    try:
        expr = to_expr(value)
    except ModelError:
        return None
    # Anything else, such as NA, is then refused as a value that is no number.
    return expr if names_in(expr) and names_in(expr) <= fit.symbols else None


@dataclass(frozen=True, eq=False)
class Setting:
    """Each row is set on every member, whose other covariates stay as they are. The `shifts` then apply."""

    fit: FitRecord
    rows: Columns
    size: int
    members: Columns
    weights: Floats
    shifts: Mapping[str, Expr] = field(default_factory=dict)

    @locked
    def changed(self, values: Mapping[str, Any]) -> Setting:
        """The setting with other values of some covariates, or expressions in the present ones."""
        moved = {
            name: expr
            for name, value in values.items()
            if (expr := shift_in(self.fit, name, value)) is not None
        }
        shifts = {name: expr for name, expr in self.shifts.items() if name not in values}
        shifts |= {name: substitute(expr, self.shifts) for name, expr in moved.items()}
        read, rows = names_in(*shifts.values()), dict(self.rows)
        for name in values.keys() - moved.keys():
            column = np.broadcast_to(np.asarray(values[name]), self.size)
            if kept := [own for own in read if self.fit.columns_behind([own]) == {name}]:
                # An expression reads this covariate as it was, so the new value cannot go in the rows.
                symbols = [own for own in self.fit.symbols if self.fit.columns_behind([own]) == {name}]
                encoded = encode({name: column}, {*kept, *symbols}, self.fit.levels)
                shifts |= {own: to_expr(float(value[0])) for own, value in encoded.items()}
            else:
                rows[name] = column
        return replace(self, rows=rows, shifts=shifts)

    def _read(self, names: Collection[str]) -> frozenset[str]:
        """The symbols that are read from the columns to give these."""
        return names_in(*(self.shifts[n] for n in names if n in self.shifts)).union(
            set(names) - self.shifts.keys()
        )

    def gives(self, names: Collection[str]) -> bool:
        """Whether the rows and the population have values for these symbols."""
        return self.fit.columns_behind(self._read(names)) <= {*self.rows, *self.members}

    def _encode(self, names: Collection[str]) -> tuple[dict[str, Floats], dict[str, Floats]]:
        require_columns({**self.rows, **self.members}, self.fit.columns_behind(names))
        factors, levels = factor_of(self.fit.levels), self.fit.levels
        own = [name for name in names if factors.get(name, name) in self.rows]
        return encode(self.rows, own, levels), encode(self.members, set(names).difference(own), levels)

    def average(self, curve: Curve) -> Average:
        curve = curve.substituted(self.shifts) if self.shifts else curve
        rows, members = self._encode(curve.covariates)
        return Average.of(curve, rows, self.size, members, self.weights)

    def grid(self, names: Collection[str]) -> dict[str, Floats]:
        """The symbols' values, with the rows down and the members across."""
        rows, members = self._encode(self._read(names))
        read = {**{name: column[:, None] for name, column in rows.items()}, **members}
        return {
            n: np.atleast_1d(evaluate(self.shifts[n], read)) if n in self.shifts else read[n] for n in names
        }

    def require_valid(self, slope_in: str | None, start: int) -> None:
        """Refuse rows that the model rules out or the fit cannot estimate. `start` rows come before these.

        A condition on a column that is not given is taken as met: the quantity does not use it.
        """
        for name, restriction in self.fit.restrictions.items():
            if self.gives(names_in(restriction)):
                grid = self.grid(names_in(restriction))
                for expr in [restriction, *([derivative(restriction, slope_in)] if slope_in else [])]:
                    if (broken := np.atleast_2d(_is_not_zero(expr, grid)).any(axis=1)).any():
                        raise ModelError(
                            f"row {start + np.argmax(broken) + 1} is not estimable: the data of the fit say "
                            f"nothing about {name} there"
                        )
        for requirement in self.fit.model.requirements:
            own = names_in(requirement.holds) - self.fit.estimates.keys()
            if own and self.gives(own) and not requirement.holds.has(Binding):
                grid = self.grid(own)
                arrays = np.broadcast_arrays(*map(np.atleast_2d, grid.values()))
                flat = {name: array.ravel() for name, array in zip(grid, arrays, strict=True)}
                if not (met := holds(requirement.holds, {**self.fit.estimates, **flat})).all():
                    raise ModelError(
                        f"row {start + np.argmin(met) // arrays[0].shape[1] + 1}: {requirement.reason}"
                    )

    def extrapolation(self, names: Collection[str]) -> tuple[Any, bool]:
        """The rows on which a covariate leaves its observed range, and whether all the ranges are known."""
        numeric = set(names).difference(factor_of(self.fit.levels), self.fit.model.effects)
        outside = np.zeros(self.size, bool)
        for name, values in self.grid(numeric.intersection(self.fit.ranges)).items():
            low, high = self.fit.ranges[name]
            slack = 1e-14 * max(abs(low), abs(high))  # R writes data with 15 digits
            outside |= ((values < low - slack) | (values > high + slack)).any(axis=-1)
        return outside, numeric <= self.fit.ranges.keys()


def _is_not_zero(expr: Expr, values: dict[str, Floats]) -> Any:
    terms = [evaluate(term, values) for term in sympy.Add.make_args(expr)]
    return np.abs(sum(terms)) > 1e-8 * sum(map(np.abs, terms))
