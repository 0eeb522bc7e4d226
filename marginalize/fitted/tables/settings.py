"""Where a quantity is wanted: the rows, the population, and the values of any effects."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from sympy import Expr

from marginalize.data.columns import Columns, columns_of, numbers, size_of
from marginalize.errors import ModelError, require_known
from marginalize.fitted.design.doubles import derivative, evaluate
from marginalize.fitted.design.encoding import encode, factor_of, require_columns
from marginalize.fitted.quantities.curves import Curve
from marginalize.fitted.quantities.estimands import Average
from marginalize.fitted.tables.options import Options
from marginalize.symbolic.building import names_in
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.record import Target

if TYPE_CHECKING:
    from marginalize.fitted.fit import Fit


@dataclass(frozen=True, eq=False)
class Setting:
    """Each row is set on every member of the population, whose other covariates stay as they are."""

    fit: Fit
    shown: Columns  # the rows as the table repeats them
    rows: Columns
    size: int
    members: Columns
    weights: Floats
    held: tuple[str, ...]
    target: str
    population: str

    def changed(self, values: Columns) -> Setting:
        """The setting with some covariates at other values, the same on every row."""
        repeated = {name: np.broadcast_to(column, self.size) for name, column in values.items()}
        return replace(self, rows={**self.rows, **repeated})

    def _sources(self, names: Collection[str]) -> set[str]:
        factors = factor_of(self.fit.levels)
        return {factors.get(name, name) for name in names}

    def gives(self, names: Collection[str]) -> bool:
        """Whether the rows and the population have values for these symbols."""
        return self._sources(names) <= {*self.rows, *self.members}

    def _encode(self, names: Collection[str]) -> tuple[dict[str, Floats], dict[str, Floats]]:
        require_columns({**self.rows, **self.members}, self._sources(names))
        factors = factor_of(self.fit.levels)
        own = [name for name in names if factors.get(name, name) in self.rows]
        levels = self.fit.levels
        return encode(self.rows, own, levels), encode(self.members, set(names).difference(own), levels)

    def average(self, curve: Curve) -> Average:
        rows, members = self._encode(curve.covariates)
        return Average.of(curve, rows, self.size, members, self.weights)

    def grid(self, names: Collection[str]) -> dict[str, Floats]:
        """The symbols' values, with the rows down and the members across."""
        rows, members = self._encode(names)
        return {**{name: column[:, None] for name, column in rows.items()}, **members}

    def require_estimable(self, slope_in: str | None = None) -> None:
        """A restriction on a column that is not given is taken as met: the prediction does not use it."""
        for name, restriction in self.fit.restrictions.items():
            if self.gives(names_in(restriction)):
                grid = self.grid(names_in(restriction))
                for expr in [restriction, *([derivative(restriction, slope_in)] if slope_in else [])]:
                    if (broken := np.atleast_2d(_is_not_zero(expr, grid)).any(axis=1)).any():
                        raise ModelError(
                            f"row {np.argmax(broken) + 1} is not estimable: the data of the fit say nothing "
                            f"about {name} there"
                        )

    def extrapolation(self, names: Collection[str]) -> tuple[Any, bool]:
        """The rows on which a covariate leaves its observed range, and whether all the ranges are known."""
        numeric = set(names).difference(factor_of(self.fit.levels), self.held)
        outside = np.zeros(self.size, bool)
        for name, values in self.grid(numeric.intersection(self.fit.ranges)).items():
            low, high = self.fit.ranges[name]
            slack = 1e-14 * max(abs(low), abs(high))  # R writes data with 15 digits
            outside |= ((values < low - slack) | (values > high + slack)).any(axis=-1)
        return outside, numeric <= self.fit.ranges.keys()


def _is_not_zero(expr: Expr, values: dict[str, Floats]) -> Any:
    terms = [evaluate(term, values) for term in sympy.Add.make_args(expr)]
    return np.abs(sum(terms)) > 1e-8 * sum(map(np.abs, terms))


def _require_no_parameter(fit: Fit, columns: Columns) -> None:
    """Where the draws' columns told which names are parameters, one may have been a covariate's by chance."""
    if not fit.estimated and (both := columns.keys() & fit.estimates.keys()):
        raise ModelError(f"{min(both)} is a column of both the draws and the rows: drop it from one of them")


def read_setting(fit: Fit, data: Any, options: Options) -> Setting:
    effects = fit.model.effects
    conditional = options.target == "conditional"
    shown = fit.read(data, effects if conditional else ())
    _require_no_parameter(fit, shown)
    if options.effects is not None:
        given = columns_of(options.effects, effects, broadcast=True)
        require_known(given, effects, "effect")
        if twice := given.keys() & shown.keys():
            raise ModelError(f"{min(twice)} is given twice")
        shown = columns_of({**shown, **given}, broadcast=True)
    if not (size := size_of(shown)):
        raise ModelError("there are no rows")
    rows, target = dict(shown), str(Target.POPULATION)
    held: tuple[str, ...] = ()
    if options.target == "zero":
        rows.update(dict.fromkeys(effects, np.zeros(size)))
        held, target = effects, str(Target.ZERO)
    elif conditional:
        if not (held := tuple(name for name in effects if name in rows)):
            raise ModelError(
                f"the conditional target needs a value for some of the effects {', '.join(effects)}"
            )
        rest = [name for name in effects if name not in held]
        target = f"conditional on {', '.join(held)}" + (f", averaged over {', '.join(rest)}" if rest else "")
    if options.over is None:
        return Setting(fit, shown, rows, size, {}, np.ones(1), held, target, "each row's own covariates")
    # The population would fill in for a misspelt column without a word.
    require_known(shown, [*fit.covariates, *held])
    members, weights, population = _population(fit, options)
    return Setting(fit, shown, rows, size, members, weights, held, target, population)


def _population(fit: Fit, options: Options) -> tuple[Columns, Floats, str]:
    named = [options.weights] if isinstance(options.weights, str) else []
    members = fit.read(options.over, named)
    _require_no_parameter(fit, members)
    if not members or not (count := size_of(members)):
        raise ModelError("the population has no rows")
    described = f"average over {count:,} row{'s' * (count != 1)}"
    if options.weights is None:
        return members, np.full(count, 1 / count), described
    require_columns(members, named)
    column = members[named[0]] if named else columns_of({"weights": options.weights})["weights"]
    weights = numbers("a weight", column)
    if len(weights) != count:
        raise ModelError(f"there are {len(weights)} weights for {count} rows")
    if (weights < 0).any() or not weights.any():
        raise ModelError("the weights must not be negative, nor all zero")
    weights, present = weights / weights.max(), weights > 0
    return (
        {name: column[present] for name, column in members.items()},
        weights[present] / weights.sum(),
        f"{described}, weighted" + "".join(f" by {name}" for name in named),
    )
