"""The error plot of a check."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from marginalize.data import write_figure
from marginalize.extras import require
from marginalize.symbolic.numbers import Floats

if TYPE_CHECKING:
    from marginalize.checking.report import Report

_PER_ROW = 3
_LARGEST_SHOWN = 1e3  # beyond this a value is simply wrong, and the scale is better spent below
_GOOD, _BAD = "#0072B2", "#D55E00"  # blue and vermilion, which colour-blind readers can tell apart


def draw_errors(report: Report, path: str | PathLike[str] | None) -> Any:
    """A panel of errors for each input that varies, and for two inputs a map of where the failures lie."""
    axes = {n: x for n, x in zip(report.names, report.points.T, strict=True) if x.min() < x.max()}
    axes = axes or {"point": np.arange(len(report.rows), dtype=float)}
    count = len(axes) + (len(axes) == 2)
    across, down = min(count, _PER_ROW), -(-count // _PER_ROW)
    figure = require("matplotlib.figure").Figure((max(4 * across, 6), 3.2 * down + 0.7), layout="constrained")
    panels = [figure.add_subplot(down, across, index + 1) for index in range(count)]
    broken = np.isinf(report.absolute_errors)
    groups = [
        ("within tolerance", report.excess <= 1, _GOOD, "."),
        ("beyond tolerance", (report.excess > 1) & ~broken, _BAD, "."),
        ("no usable value", broken, "black", "x"),
        ("no reference", np.isnan(report.excess), "grey", "+"),
    ]

    def scatter(panel: Any, name: str, y: Floats) -> None:
        for label, members, colour, marker in groups:
            if members.any():
                panel.plot(axes[name][members], y[members], marker, color=colour, markersize=4, label=label)
        panel.set_xlabel(name, parse_math=False)
        panel.set_xscale(_scale(axes[name]))

    floor = float(np.finfo(report.dtype).eps) / 100
    errors = np.clip(np.nan_to_num(report.relative_errors, nan=np.inf), floor, _LARGEST_SHOWN)
    for panel, name in zip(panels, axes, strict=False):
        scatter(panel, name, errors)
        panel.set(yscale="log", ylabel="relative error")
        if report.tolerance.rtol:
            panel.axhline(report.tolerance.rtol, color="black", linestyle="--", linewidth=1, label="rtol")
    if len(axes) == 2:
        first, second = axes
        scatter(panels[-1], first, axes[second])
        panels[-1].set_ylabel(second, parse_math=False)
        panels[-1].set_yscale(_scale(axes[second]))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle(report.verdict)
    if path is not None:
        write_figure(path, figure)
    return figure


def _scale(values: Floats) -> str:
    return "log" if 0 < 100 * values.min() <= values.max() else "linear"
