"""A fit's GLMM as users call it: knowing the levels, the design, and the rows that cannot be estimated."""

import inspect
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

import sympy
from sympy import Expr

from marginalize.fitted.design.encoding import factor_of
from marginalize.fitted.record.arguments import held_by, translated
from marginalize.fitted.record.in_print import in_print
from marginalize.fitted.record.record import FitRecord
from marginalize.model import GLMM
from marginalize.model.glmm import structure_of
from marginalize.model.structure import Structure
from marginalize.symbolic.building import locked, names_in
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.levels import factor_mark
from marginalize.symbolic.points import Point, by_name


@dataclass(frozen=True)
class _Restricted(Structure):
    estimable: tuple[Condition, ...] = ()

    @cached_property
    def requirements(self) -> tuple[Condition, ...]:
        return (*super().requirements, *self.estimable)

    def subs(self, values: Point) -> Structure:
        given = {name: to_expr(value) for name, value in by_name(values, self.names).items()}
        estimable = undecided(own.substituted(given) for own in self.estimable)
        return Structure.subs(replace(self, estimable=estimable), values)


@locked
def with_design(fit: FitRecord, model: GLMM) -> GLMM:
    """The model, whose quantities now take factors by their levels and refuse rows that are not estimable."""
    indicators, structure = factor_of(fit.levels), structure_of(model)
    estimable = tuple(
        Condition(
            _is_zero(expr, names_in(expr) <= indicators.keys()),
            f"not estimable: the data of the fit say nothing about {name} there",
        )
        for name, expr in fit.restrictions.items()
    )
    accepted = {*fit.symbols, *indicators, *map(factor_mark, fit.levels)}.difference(model.names)
    parts = {**structure.__getstate__(), "cancelled": structure.cancelled | accepted, "estimable": estimable}
    found = copy(model)
    vars(found)["_structure"] = _Restricted(**parts)
    return found


def _is_zero(expr: Expr, of_levels: bool) -> Any:
    """To the digits of its constants, which come from a fitter."""
    terms = sympy.Add.make_args(expr)
    if len(terms) == 1 or (of_levels and all(term.as_coeff_Mul()[0].is_Integer for term in terms)):
        return sympy.Eq(expr, 0)
    return abs(expr) <= sympy.Add(*map(abs, terms)) / 10**8


def for_fit(fit: FitRecord, model: GLMM, name: str) -> Callable[..., Any]:
    """The model's method of that name, taking its arguments as a fit does."""
    method = getattr(model, name)

    @wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(method).bind(*args, **keywords).arguments
        fit.require_variance(held_by(fit, name, given))
        found = method(**(arguments := translated(fit, name, given)))
        return in_print(found, fit, name, arguments)

    return call
