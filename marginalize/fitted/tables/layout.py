"""The rows of a table: what was asked for, in each subgroup of the population, for the target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from sympy import Expr

from marginalize.data.columns import Columns, columns_of, numbers, size_of
from marginalize.errors import ModelError, require_known
from marginalize.fitted.design.encoding import distinct_values, require_columns
from marginalize.fitted.record.grouping import listed
from marginalize.fitted.record.record import FitRecord
from marginalize.fitted.tables.options import Options
from marginalize.fitted.tables.settings import Setting, shift_in
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.record import Target

MAX_SUBGROUPS = 10_000


@dataclass(frozen=True)
class Layout:
    """The settings' rows, one after the other, are those of `shown`."""

    settings: list[Setting]
    shown: Columns
    held: tuple[str, ...]
    target: str
    population: str

    @property
    def size(self) -> int:
        return sum(setting.size for setting in self.settings)


def read_layout(fit: FitRecord, data: Any, options: Options) -> Layout:
    shown = _rows(fit, data, options)
    rows, held, target = _for_target(fit, shown, options.target)
    if options.over is None:
        if options.weights is not None:
            raise ModelError("weights need a population: give its rows as over")
        settings = [Setting(fit, own, size, {}, np.ones(1), shifts) for own, size, shifts in _runs(fit, rows)]
        return Layout(settings, shown, held, target, "each row's own covariates")
    # The population would fill in for a misspelt column without a word.
    require_known(shown, [*fit.covariates, *held])
    members, weights, population = _population(fit, options)
    by = [] if options.by is None else [str(name) for name in listed(options.by)]
    labels, groups = _subgroups(fit, members, by)
    runs = list(_runs(fit, rows))
    settings = [
        Setting(
            fit, own, size, {name: column[group] for name, column in members.items()}, weights[group], shifts
        )
        for group in groups
        for own, size, shifts in runs
    ]
    if by:
        population = f"each subgroup by {', '.join(by)} of {population.removeprefix('average over ')}"
        size = size_of(shown)
        first = {
            f"{name} (subgroup)" if name in shown else name: np.repeat(own, size)
            for name, own in labels.items()
        }
        shown = {**first, **{name: np.tile(column, len(groups)) for name, column in shown.items()}}
    return Layout(settings, shown, held, target, population)


def _rows(fit: FitRecord, data: Any, options: Options) -> Columns:
    effects = fit.model.effects
    shown = fit.read(data, effects if options.target == "conditional" else ())
    _require_no_parameter(fit, shown)
    if options.effects is not None:
        given = columns_of(options.effects, effects, broadcast=True)
        require_known(given, effects, "effect")
        if twice := given.keys() & shown.keys():
            raise ModelError(f"{min(twice)} is given twice")
        shown = columns_of({**shown, **given}, broadcast=True)
    if not size_of(shown):
        raise ModelError("there are no rows")
    return shown


def _require_no_parameter(fit: FitRecord, columns: Columns) -> None:
    """Where the draws' columns told which names are parameters, one may have been a covariate's by chance."""
    if not fit.estimated and (both := columns.keys() & fit.estimates.keys()):
        raise ModelError(f"{min(both)} is a column of both the draws and the rows: drop it from one of them")


def _for_target(fit: FitRecord, shown: Columns, target: str) -> tuple[Columns, tuple[str, ...], str]:
    """The rows with any effects' values, the effects that are held at those, and the target in words."""
    effects = fit.model.effects
    if target == "population":
        return shown, (), str(Target.POPULATION)
    if target == "zero":
        return {**shown, **dict.fromkeys(effects, np.zeros(size_of(shown)))}, effects, str(Target.ZERO)
    if not (held := tuple(name for name in effects if name in shown)):
        raise ModelError(f"the conditional target needs a value for some of the effects {', '.join(effects)}")
    rest = [name for name in effects if name not in held]
    return (
        shown,
        held,
        f"conditional on {', '.join(held)}" + (f", averaged over {', '.join(rest)}" if rest else ""),
    )


def _runs(fit: FitRecord, rows: Columns) -> Iterator[tuple[Columns, int, dict[str, Expr]]]:
    """Runs of rows with the same expressions, such as "age + 5": their other columns, size and those."""
    found = {}
    for name, column in rows.items():
        if column.dtype.kind in "OU" and name in fit.symbols:
            texts = {
                own
                for own in column.tolist()
                if isinstance(own, Expr) or (isinstance(own, str) and _has_name(own))
            }
            if shifts := {text: expr for text in texts if (expr := shift_in(fit, name, text)) is not None}:
                found[name] = [shifts.get(own) for own in column.tolist()]
    start = 0
    for exprs, run in groupby(zip(*found.values(), strict=True)) if found else [((), range(size_of(rows)))]:
        size = len(list(run))
        own = {name: expr for name, expr in zip(found, exprs, strict=True) if expr is not None}
        yield (
            {name: column[start : start + size] for name, column in rows.items() if name not in own},
            size,
            own,
        )
        start += size


def _has_name(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return True
    return False


def _population(fit: FitRecord, options: Options) -> tuple[Columns, Floats, str]:
    named = [options.weights] if isinstance(options.weights, str) else []
    members = fit.read(options.over, named)
    _require_no_parameter(fit, members)
    if not members or not (count := size_of(members)):
        raise ModelError("the population has no rows")
    described = f"average over {count:,} row{'s' * (count != 1)}"
    if options.weights is None:
        return members, np.ones(count), described
    require_columns(members, named)
    column = members[named[0]] if named else columns_of({"weights": options.weights})["weights"]
    weights = numbers("a weight", column)
    if len(weights) != count:
        raise ModelError(f"there are {len(weights)} weights for {count} rows")
    if (weights < 0).any() or not weights.any():
        raise ModelError("the weights must not be negative, nor all zero")
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # exactly, so that their sum cannot overflow
    return (
        {name: column[weights > 0] for name, column in members.items()},
        weights[weights > 0],
        f"{described}, weighted" + "".join(f" by {name}" for name in named),
    )


def _subgroups(fit: FitRecord, members: Columns, by: Sequence[str]) -> tuple[Columns, list[Any]]:
    """Each subgroup's values of the columns `by`, and its members. The last column changes fastest."""
    if not by:
        return {}, [slice(None)]
    require_known(by, members, "column of the population")
    values, codes = zip(*(distinct_values(name, members[name], fit.levels) for name in by), strict=True)
    cells, cell, sizes = np.unique(np.column_stack(codes), axis=0, return_inverse=True, return_counts=True)
    if len(cells) > MAX_SUBGROUPS:
        raise ModelError(f"by makes {len(cells):,} subgroups: the limit is {MAX_SUBGROUPS:,}")
    labels = {name: own[column] for name, own, column in zip(by, values, cells.T, strict=True)}
    return labels, np.split(np.argsort(cell.ravel(), kind="stable"), np.cumsum(sizes)[:-1])
