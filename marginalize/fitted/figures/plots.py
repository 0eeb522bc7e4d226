"""The picture of a fit: the population's curve with its band, beside the curves of single clusters."""

from __future__ import annotations

import textwrap
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from marginalize.data.columns import size_of
from marginalize.errors import ModelError, require_known, unknown
from marginalize.extras import require
from marginalize.fitted.design.encoding import as_typed, encode, factor_of
from marginalize.fitted.quantities.curves import curve
from marginalize.fitted.record.reading import number
from marginalize.symbolic.building import names_in
from marginalize.symbolic.expressions import name_of, to_expr
from marginalize.symbolic.numbers import Floats

if TYPE_CHECKING:
    from marginalize.fitted.fit import Fit

_POINTS = 121
_MAX_PANELS, _MAX_CLUSTERS = 24, 1000
_BLUE, _ORANGE = "#0072B2", "#D55E00"  # of Okabe and Ito's palette, distinct under colour blindness


def plot(
    fit: Fit,
    x: Any,
    at: Any = None,
    *,
    by: Any = None,
    span: tuple[float, float] | None = None,
    clusters: int = 20,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw the mean against the covariate `x`, and return the matplotlib Figure.

    `at` gives the other covariates one value each. `by` is a factor, or rows of covariates, and makes a panel
    for each. `span` is the range of `x`, by default the observed one. `clusters` is how many curves to draw
    for effects from the fitted law. The options are those of `predict`, but for the target.
    """
    x = name_of(x)
    if x not in fit.covariates or x in fit.levels:
        raise unknown("numeric covariate", x, [name for name in fit.covariates if name not in fit.levels])
    if options.keys() & {"target", "effects"}:
        raise ModelError("the plot shows all three targets, so it takes neither target nor effects")
    if not isinstance(clusters, Integral) or not 0 <= clusters <= _MAX_CLUSTERS:
        raise ModelError(f"clusters must be a count from 0 to {_MAX_CLUSTERS:,}")
    grid, panels = _grid(fit, x, span), _panels(fit, x, at, by)
    if "over" not in options and (unset := sorted(set(_needed(fit)) - {x, *panels[0][1]})):
        raise ModelError(
            f"missing the column {', '.join(unset)}: give a value (at), a panel for each value (by), "
            "or a population to average over (over)"
        )
    if ax is not None and np.size(ax) != len(panels):
        raise ModelError(f"ax must hold one Axes for each of the {len(panels)} panels")
    # Everything is computed first, so that an error leaves no half-drawn figure.
    curves = [_curves(fit, {**values, x: grid}, values, clusters, options) for _, values in panels]
    axes = _new_axes(len(panels)) if ax is None else np.ravel(ax)
    for own, (title, _), found in zip(axes, panels, curves, strict=True):
        _draw(own, grid, *found, fit.ranges.get(x))
        own.set_xlabel(x, parse_math=False)
        own.set_title(title, parse_math=False, fontsize="medium")
    units = options.get("units") or fit.units
    axes[0].set_ylabel(f"mean response ({units})" if units else "mean response", parse_math=False)
    figure = axes[0].figure
    entries = {
        label: handle for own in axes for handle, label in zip(*own.get_legend_handles_labels(), strict=True)
    }
    if ax is not None:
        axes[0].legend(entries.values(), entries, fontsize="small")
        return figure
    narrow = len(panels) == 1
    figure.legend(
        entries.values(),
        entries,
        loc="outside upper center",
        ncols=2 if narrow else 3,
        frameon=False,
        fontsize="small",
    )
    table = curves[0][0]
    words = [table["population"].iloc[0]] if "over" in options else []
    words += dict.fromkeys(
        part for found, _, _ in curves for part in found["uncertainty"].iloc[0].split("; ")
    )
    caption = "; ".join(part for part in words if narrow or not part.startswith("critical value"))
    figure.supxlabel(
        textwrap.fill(caption, int(14 * figure.get_figwidth())),
        fontsize="x-small",
        color="0.35",
        parse_math=False,
    )
    return figure


def _needed(fit: Fit) -> list[str]:
    """The columns that the mean depends on."""
    factors = factor_of(fit.levels)
    return [factors.get(name, name) for name in curve(fit.model, fit.parameters, "mean", ()).covariates]


def _grid(fit: Fit, x: str, span: Any) -> Floats:
    if span is None and x not in fit.ranges:
        raise ModelError(f"the observed range of {x} is not known: give span=(low, high)")
    ends = [number("an end of span", end) for end in np.ravel(fit.ranges[x] if span is None else span)]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ModelError("span must be (low, high), with low below high")
    return np.linspace(ends[0], ends[1], _POINTS)


def _panels(fit: Fit, x: str, at: Any, by: Any) -> list[tuple[str, dict[str, Any]]]:
    """The title and the covariates of each panel."""
    fixed = fit.read(at)
    if size_of(fixed) != 1:
        raise ModelError("at gives each covariate one value; for several, use by")
    if isinstance(by, str):
        if by not in fit.levels:
            raise unknown("factor", by, fit.levels)
        by = {by: fit.levels[by]}
    varied = fit.read(by)
    require_known({**fixed, **varied}, [name for name in fit.covariates if name != x])
    if not 0 < size_of(varied) <= _MAX_PANELS:
        raise ModelError(f"by must make from 1 to {_MAX_PANELS} panels")
    common = {name: column[0] for name, column in fixed.items()}
    panels = [
        {**common, **{name: column[i] for name, column in varied.items()}} for i in range(size_of(varied))
    ]
    return [
        (textwrap.fill(", ".join(f"{k} = {as_typed(v)}" for k, v in own.items()), 44), own) for own in panels
    ]


def _curves(
    fit: Fit, rows: dict[str, Any], values: dict[str, Any], clusters: int, options: dict[str, Any]
) -> tuple[Any, Floats, list[Floats]]:
    """The population's table, the curve at b = 0, and the clusters' curves."""
    table = fit.predict(rows, **options)
    plain = {"method": "plug-in", **{key: options[key] for key in options.keys() & {"over", "weights"}}}
    zero = fit.predict(rows, target="zero", **plain)["estimate"].to_numpy()
    effects = _effects(fit, values, clusters, options.get("seed", 0)) if clusters else {}
    each = (dict(zip(effects, cluster, strict=True)) for cluster in zip(*effects.values(), strict=True))
    return table, zero, [fit.predict(rows, effects=own, **plain)["estimate"].to_numpy() for own in each]


def _effects(fit: Fit, values: dict[str, Any], count: int, seed: int) -> dict[str, Floats]:
    """A Latin hypercube from the fitted laws: for a single effect, its evenly spaced quantiles."""
    rng = np.random.default_rng(seed)
    effects: dict[str, Floats] = {}
    factors = factor_of(fit.levels)
    for law in fit.plug_in.random:
        if varying := {factors.get(name, name) for name in names_in(law)}.difference(values):
            raise ModelError(f"the law of the effects changes with {min(varying)}: plot with clusters=0")
        given = encode(fit.read(values), names_in(law), fit.levels)
        own = law.substituted({name: to_expr(float(column[0])) for name, column in given.items()})
        uniform = np.column_stack([(rng.permutation(count) + 0.5) / count for _ in range(own.uniforms)])
        effects.update(zip((effect.name for effect in own.effects), own.draw(uniform).T, strict=True))
    return effects


def _new_axes(count: int) -> Any:
    lines = -(-count // 4)
    columns = -(-count // lines)
    figure, axes = require("matplotlib.pyplot").subplots(
        lines,
        columns,
        sharey=True,
        squeeze=False,
        figsize=(2 + 3.2 * columns, 1.2 + 2.8 * lines),
        layout="constrained",
    )
    for unused in axes.flat[count:]:
        figure.delaxes(unused)
    for own in axes.flat[:count]:
        own.spines[["top", "right"]].set_visible(False)
    return axes.flat[:count]


def _draw(
    ax: Any, grid: Floats, table: Any, zero: Floats, clusters: list[Floats], seen: tuple[float, float] | None
) -> None:
    ax.plot(grid, table["estimate"], color=_BLUE, linewidth=2.2, label="population-averaged", zorder=4)
    if "lower" in table:
        label = table["uncertainty"].iloc[0].split(",")[0]
        ax.fill_between(
            grid, table["lower"], table["upper"], color=_BLUE, alpha=0.25, linewidth=0, label=label, zorder=2
        )
    ax.plot(grid, zero, color=_ORANGE, linestyle="--", linewidth=1.8, label="at b = 0", zorder=3)
    for cluster in clusters:
        ax.plot(grid, cluster, color="0.6", linewidth=0.5, label="clusters from the fitted law", zorder=1)
    # Where another covariate is outside its range, every row is marked.
    beyond = [] if seen is None else [(grid[0], seen[0]), (seen[1], grid[-1])]
    for low, high in [(grid[0], grid[-1])] if table["extrapolation"].fillna(False).all() else beyond:
        if low < high:
            ax.axvspan(low, high, facecolor="0.92", linewidth=0, label="extrapolation", zorder=0)
    ax.set_xlim(grid[0], grid[-1])
