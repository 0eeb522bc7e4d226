"""Drawing a fit: the population's curves with their bands, beside those of single clusters."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from marginalize.errors import ModelError
from marginalize.extras import require
from marginalize.fitted.figures.series import Picture, Series, panels_of
from marginalize.fitted.record.record import FitRecord
from marginalize.fitted.record.responses import bare
from marginalize.fitted.tables.options import Options
from marginalize.symbolic.expressions import name_of

# Okabe and Ito's palette, distinct under colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_KEY = "0.25"  # of a legend's entry that stands for every colour
_DODGE = 0.5  # the width that overlaid series take up at one level of a factor


def plot(fit: FitRecord, picture: Picture, options: Options, ax: Any) -> Any:
    # Everything is computed first, so that an error leaves no half-drawn figure.
    points, panels = panels_of(fit, picture, options)
    if ax is not None and np.size(ax) != len(panels):
        raise ModelError(f"ax must hold one Axes for each of the {len(panels)} panels")
    x, every = name_of(picture.x), [series for own in panels.values() for series in own]
    labels = list(dict.fromkeys(series.label for series in every))
    axes = _new_axes(len(panels)) if ax is None else np.ravel(ax)
    for own, (title, drawn) in zip(axes, panels.items(), strict=True):
        for series in drawn:
            _draw(own, points, series, labels, x in fit.levels)
        _frame(own, points, drawn, None if x in fit.levels else fit.ranges.get(x, (-np.inf, np.inf)))
        if picture.contrast is not None:
            own.axhline(float(options.kind in ("ratio", "odds_ratio")), color="0.3", linewidth=0.8, zorder=1)
        own.set_xlabel(x, parse_math=False)
        sides = drawn[0].table["quantity"].iloc[0].partition(": ")[2]
        own.set_title(
            "\n".join(textwrap.fill(line, 56) for line in (sides, title) if line),
            parse_math=False,
            fontsize="medium",
        )
    axes[0].set_ylabel(textwrap.fill(_axis_label(fit, every[0].table), 36), parse_math=False)
    figure, entries = axes[0].figure, _legend(axes, every, x in fit.levels)
    if ax is not None:
        legend = axes[0].legend(entries.values(), entries, fontsize="small")
    else:
        columns = 2 if len(panels) == 1 else 3
        legend = figure.legend(
            entries.values(),
            entries,
            loc="outside upper center",
            ncols=columns,
            frameon=False,
            fontsize="small",
        )
        caption = textwrap.fill(_caption(every, options), int(14 * figure.get_figwidth()))
        figure.supxlabel(caption, fontsize="x-small", color="0.35", parse_math=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _axis_label(fit: FitRecord, table: Any) -> str:
    first = table.iloc[0]
    label = first["quantity"].partition(": ")[0]
    if label == "mean":
        response = bare(first["response"]) if "response" in table else "the response"
        label = f"mean of {response}"
        if fit.model.family.is_binary:
            successes = re.fullmatch(r"cbind\(([^,]+),.*\)|p\(([^,]+),.*\)", response)
            return f"probability of {successes[1] or successes[2] if successes else response}"
    return f"{label} ({first['units']})" if "units" in table else label


def _caption(every: Sequence[Series], options: Options) -> str:
    first = every[0].table.iloc[0]
    words = [first["target"]] * bool(every[0].label) + [first["population"]] * (options.over is not None)
    words += dict.fromkeys(
        part for series in every for part in series.table["uncertainty"].iloc[0].split("; ")
    )
    if len(every) > 1 and options.band == "simultaneous":
        words = [
            *(part for part in words if not part.startswith("critical value")),
            "each band is for its own curve",
        ]
    return "; ".join(words)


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


def _draw(ax: Any, points: Any, series: Series, labels: Sequence[str], is_factor: bool) -> None:
    table, rank, is_alone = series.table, labels.index(series.label), len(labels) == 1
    colour = (
        _COLOURS[rank]
        if len(labels) <= len(_COLOURS)
        else require("matplotlib").colormaps["viridis"](rank / len(labels))
    )
    shift = _DODGE * ((rank + 0.5) / len(labels) - 0.5) * is_factor
    places = np.arange(len(points)) + shift if is_factor else points
    style = {"marker": "o", "linestyle": "none"} if is_factor else {"linewidth": 2.2}
    ax.plot(
        places,
        table["estimate"],
        color=colour,
        label=series.label or table["target"].iloc[0],
        zorder=4,
        **style,
    )
    if "lower" in table:
        band = {"color": colour, "label": table["uncertainty"].iloc[0].split(",")[0], "zorder": 2}
        if is_factor:
            ax.vlines(places, table["lower"], table["upper"], linewidth=1.8, **band)
        else:
            ax.fill_between(
                places, table["lower"], table["upper"], alpha=0.25 if is_alone else 0.15, linewidth=0, **band
            )
    # At a level of a factor, the three kinds of point stand side by side.
    aside = 0.1 / len(labels) * is_factor
    if series.zero is not None:
        style = (
            {"marker": "D", "linestyle": "none", "fillstyle": "none"} if is_factor else {"linestyle": "--"}
        )
        own = _COLOURS[1] if is_alone else colour
        ax.plot(
            places + aside,
            series.zero,
            color=own,
            linewidth=1.8 if is_alone else 1.1,
            label="at b = 0",
            zorder=3,
            **style,
        )
    for cluster in series.clusters:
        # Added as a plain artist, a cluster far out in the law does not stretch the axis.
        grey = {"color": "0.7", "linewidth": 0.5, "label": "clusters from the fitted law", "zorder": 1}
        ax.add_artist(require("matplotlib.lines").Line2D(places, cluster, **grey))
    if series.observed is not None:
        positions, means = series.observed
        own = "black" if is_alone else colour
        ax.plot(
            positions + shift - aside, means, "x", color=own, markersize=5, label="observed means", zorder=5
        )


def _frame(ax: Any, points: Any, drawn: Sequence[Series], seen: tuple[float, float] | None) -> None:
    """The x axis, shaded where it extrapolates. `seen` is the observed range, and None for a factor."""
    ends = (-0.5, len(points) - 0.5) if seen is None else (points[0], points[-1])
    beyond = [] if seen is None else [(ends[0], min(seen[0], ends[1])), (max(seen[1], ends[0]), ends[1])]
    # Where another covariate is outside its range, every row is marked.
    if any(series.table["extrapolation"].fillna(False).all() for series in drawn):
        beyond = [ends]
    for low, high in beyond:
        if low < high:
            ax.axvspan(low, high, facecolor="0.92", linewidth=0, label="extrapolation", zorder=0)
    if seen is None:
        slant = {"rotation": 30, "ha": "right"} if sum(map(len, points)) > 36 else {}
        ax.set_xticks(np.arange(len(points)), points, parse_math=False, **slant)
    margin = 0.02 * (ends[1] - ends[0]) * any(series.observed is not None for series in drawn)
    ax.set_xlim(ends[0] - margin, ends[1] + margin)


def _legend(axes: Any, every: Sequence[Series], is_factor: bool) -> dict[str, Any]:
    """The overlaid series in their colours, then in grey what all of them have."""
    entries = {
        label: handle for own in axes for handle, label in zip(*own.get_legend_handles_labels(), strict=True)
    }
    names = list(dict.fromkeys(series.label for series in every))
    if len(names) == 1:
        return entries
    line, patch = require("matplotlib.lines").Line2D, require("matplotlib.patches").Patch
    for label, handle in entries.items():
        if label in ("at b = 0", "observed means"):
            entries[label] = line([], [])
            entries[label].update_from(handle)
            entries[label].set_color(_KEY)
        elif "% " in label and label not in names:
            entries[label] = (
                line([], [], color=_KEY) if is_factor else patch(color=_KEY, alpha=0.2, linewidth=0)
            )
    return {**{name: entries[name] for name in names if name in entries}, **entries}
