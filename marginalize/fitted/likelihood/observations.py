"""The data of a fit, checked against its model."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy.logic.boolalg import Boolean

from marginalize.data.columns import Columns, columns_of
from marginalize.errors import ModelError
from marginalize.fitted.design import encoding as rows
from marginalize.fitted.design.doubles import evaluate
from marginalize.model import GLMM
from marginalize.model.families.categories import Trials
from marginalize.symbolic.building import SYMPY_LOCK, names_in, symbol
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.numbers import Floats

RESPONSE = "#y"  # the response's name among the covariates
_INDICATOR = re.compile(r"(?P<factor>[^\[]+)\[(?P<level>.*)\]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of data. `group` holds each row's position among the groups' `labels`."""

    covariates: Mapping[str, Floats]
    response: Floats
    group: NDArray[np.intp]
    labels: tuple[str, ...]

    @cached_property
    def sizes(self) -> NDArray[np.intp]:
        return np.bincount(self.group)

    @cached_property
    def _sorted(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return np.argsort(self.group, kind="stable"), np.cumsum(self.sizes) - self.sizes

    def rows_of(self, groups: NDArray[np.intp]) -> NDArray[np.intp]:
        """The rows of these groups, group by group."""
        order, starts = self._sorted
        sizes = self.sizes[groups]
        return order[np.repeat(starts[groups] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]


def read_columns(data: Any, names: Collection[str], groups: Collection[str]) -> Columns:
    """The data as columns, where `names` are those of symbols: numeric columns, or indicators of levels."""
    for name in (*names, *groups):
        if not isinstance(name, str):
            raise ModelError(f"response and group are names of columns, not {type(name).__name__}")
    factors = [match["factor"] for name in names if (match := _INDICATOR.fullmatch(name))]
    return columns_of(data, names, [*factors, *groups])


def levels_in(columns: Columns, names: Collection[str]) -> dict[str, list[str]]:
    """The levels of each column that has an indicator among `names`, spelt as the indicators spell them."""
    levels: dict[str, list[str]] = {}
    for name in sorted(names):
        if name not in columns and (match := _INDICATOR.fullmatch(name)):
            factor = match["factor"]
            rows.require_columns(columns, [factor])
            own = levels.setdefault(factor, list(grouping(columns, factor)[1]))
            own[rows.level_codes(factor, np.array([match["level"]]), own)[0]] = match["level"]
    return levels


def response_in(columns: Columns, response: str) -> Floats:
    """A numeric column, or the indicator of a level."""
    try:
        return rows.encode(columns, [response], levels_in(columns, [response]))[response]
    except ModelError as error:
        labels = set(columns[response].tolist()) if response in columns else set()
        if len(labels) != 2 or not all(isinstance(label, str) for label in labels):
            raise
        choices = " or ".join(repr(rows.indicator(response, label)) for label in sorted(labels))
        raise ModelError(f"{error}; name the level that counts as 1, as response={choices}") from None


def grouping(columns: Columns, name: str) -> tuple[NDArray[np.intp], tuple[str, ...]]:
    """Each row's position among the distinct values of a column, and those values."""
    rows.require_columns(columns, [name])
    texts = np.array([str(value).strip() for value in columns[name].tolist()])
    if (missing := np.isin(texts, ["", "None", "nan", "<NA>", "NaT"])).any():
        raise ModelError(f"{name} has no value in row {np.argmax(missing) + 1}")
    labels, codes = np.unique(texts, return_inverse=True)
    return codes, tuple(labels.tolist())


def require_valid(model: GLMM, covariates: Mapping[str, Floats], response: Floats) -> None:
    """Refuse covariates that the model cannot have, and responses that it cannot give."""
    family, y = model.family, symbol(RESPONSE)
    values = {**covariates, RESPONSE: response}
    for requirement in model.requirements:
        holds = requirement.holds
        known = names_in(holds) <= covariates.keys() and not isinstance(holds, PositiveSemidefinite)
        if known and (broken := ~_true(holds, values)).any():
            raise ModelError(f"row {np.argmax(broken) + 1}: {requirement.reason}")
    if isinstance(family, Trials):
        if unknown := names_in(family.trials) - covariates.keys():
            raise ModelError(f"the number of trials must be known, but {min(unknown)} is not a column")
        if (broken := evaluate(family.trials, values) % 1 != 0).any():
            raise ModelError(f"row {np.argmax(broken) + 1}: the number of trials must be a whole number")
    with SYMPY_LOCK:
        possible = family.possible(y)
    valid = _true(possible, values) & ((response % 1 == 0) | (not family.discrete))
    if (broken := ~(valid | ((response == 0) & (model.zero is not None)))).any():
        row = np.argmax(broken)
        raise ModelError(f"row {row + 1}: the response of a {family!r} model cannot be {response[row]:g}")


def require_constant(
    covariates: Mapping[str, Floats], names: Collection[str], group: NDArray[np.intp]
) -> None:
    """A covariate in the law of a group's effects must have one value in each group."""
    first = np.unique(group, return_index=True)[1]
    for name in sorted(covariates.keys() & names):
        if (differs := covariates[name] != covariates[name][first][group]).any():
            raise ModelError(
                f"row {np.argmax(differs) + 1}: {name} changes within a group, but is in the effects' law"
            )


def _true(statement: Boolean, values: Mapping[str, Floats]) -> NDArray[np.bool_]:
    with SYMPY_LOCK:
        flag = sympy.Piecewise((1, statement), (0, True))
    return np.asarray(evaluate(flag, values) == 1)
