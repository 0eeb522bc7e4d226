"""A GLMM's arguments as a fit takes them: levels, raw data, grouping factors and categories."""

import os
from collections.abc import Mapping
from typing import Any

from marginalize.data.columns import Columns
from marginalize.errors import unknown
from marginalize.fitted.design.encoding import encode, factor_of
from marginalize.fitted.record.grouping import listed
from marginalize.fitted.record.record import FitRecord
from marginalize.model.effects import read_effects
from marginalize.symbolic.levels import indicator

# For each method that takes effects, the parameter that holds them.
SHARING = {
    **dict.fromkeys(("icc", "latent_icc", "between_variance", "additive_share"), "effects"),
    **dict.fromkeys(("covariance", "correlation"), "shared"),
}
DIFFERING = ("median_odds_ratio", "median_rate_ratio")
OF_CATEGORIES = ("probability", "cumulative_probability")


def translated(fit: FitRecord, method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments in the model's own names."""
    arguments, grouping = dict(given), fit.grouping
    if method in SHARING:
        arguments[SHARING[method]] = grouping.shared(given.get(SHARING[method]))
    elif method in DIFFERING:
        arguments["effects"] = grouping.effects(given.get("effects"))
    elif method == "variance_shares":
        arguments["factors"] = tuple(
            grouping.in_order(given.get("factors"), given.get("crossed", False)).values()
        )
    elif method in OF_CATEGORIES and fit.categories and isinstance(label := given["k"], str):
        if label not in fit.categories:
            raise unknown("category", label, fit.categories)
        arguments["k"] = fit.categories.index(label)
    for name in given.keys() & {"over", "design", "data"}:
        if _is_table(fit, value := given[name]):
            named = [own for key in ("weights", "response") if isinstance(own := given.get(key), str)]
            arguments[name] = with_indicators(fit, fit.read(value, named))
        elif name == "design":
            arguments[name] = [own for item in listed(value) for own in _symbols(fit, item)]
    return arguments


def held_by(fit: FitRecord, method: str, given: Mapping[str, Any]) -> tuple[str, ...]:
    """The effects that the method does not average over."""
    if method == "conditional_mean":
        chosen: Any = given.get("given")
        return read_effects(list(chosen.keys()) if hasattr(chosen, "keys") else chosen, fit.model.random)
    return fit.model.effects if method == "mean_at_zero" else ()


def _is_table(fit: FitRecord, value: Any) -> bool:
    if isinstance(value, str):
        return value not in (*fit.covariates, *fit.symbols) and os.path.isfile(value)
    return isinstance(value, os.PathLike) or hasattr(value, "items") or hasattr(value, "columns")


def with_indicators(fit: FitRecord, columns: Columns) -> Columns:
    """The columns, and those indicators of their levels that the model uses."""
    factors = factor_of(fit.levels)
    names = [name for name in sorted(fit.model.names) if factors.get(name) in columns]
    return {**columns, **encode(columns, names, fit.levels)}


def _symbols(fit: FitRecord, name: Any) -> list[Any]:
    if not isinstance(name, str) or name not in fit.levels:
        return [name]
    own = [name, *(indicator(name, level) for level in fit.levels[name])]
    return [symbol for symbol in own if symbol in fit.model.names]
