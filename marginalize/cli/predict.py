"""`marginalize predict`: a fitted model's means, contrasts, slopes and ICC, with intervals."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from marginalize.cli import options
from marginalize.data import aligned, csv_text, picture_format, write_figure
from marginalize.errors import ModelError, require_known

if TYPE_CHECKING:
    from marginalize.fitted import Fit

Axes = dict[str, list[Any]]
_PASSED_ON = ("target", "over", "weights", "method", "band", "level", "seed", "units")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: marginalize predict fit.json --at time=0:12:3 --at treatment=terbinafine"
    parser.add_argument("fit", metavar="FIT", help="a file from R's write_fit, or a .toml model file")
    parser.add_argument("--rows", metavar="FILE", help="a table of covariates; each row is crossed with --at")
    options.add_points(parser)
    parser.add_argument("--over", metavar="FILE", help="average over the rows of this population")
    parser.add_argument("--weights", metavar="COLUMN", help="of the population")
    parser.add_argument("--target", choices=("population", "zero", "conditional"), help="default population")
    parser.add_argument("--effect", action="append", default=[], metavar="NAME=VALUE", help="condition on it")
    parser.add_argument("--units", metavar="TEXT", help="of the response")

    what = parser.add_argument_group("quantity", "The mean, unless one of these is given.")
    one = what.add_mutually_exclusive_group()
    one.add_argument("--slope", metavar="NAME", help="the derivative of the mean in this covariate")
    one.add_argument("--icc", choices=("response", "latent"), help="the intraclass correlation on this scale")
    one.add_argument("--contrast", action="append", metavar="NAME=VALUE", help="this setting; repeatable")
    one.add_argument("--plot", metavar="NAME", help="draw the mean against this covariate, to the file of -o")
    what.add_argument("--against", action="append", metavar="NAME=VALUE", help="the other side of --contrast")
    what.add_argument("--kind", choices=("difference", "ratio", "odds_ratio"), help="of --contrast")
    what.add_argument("--shared", action="append", metavar="EFFECT", help="for --icc; default all effects")

    how = parser.add_argument_group("uncertainty")
    how.add_argument("--method", choices=("delta", "simulation", "draws", "plug-in"))
    how.add_argument("--band", choices=("pointwise", "simultaneous"), help="default pointwise")
    how.add_argument("--level", type=float, metavar="P", help="default 0.95")
    how.add_argument(
        "--draws", metavar="FILE", help="posterior or bootstrap draws, a column for each parameter"
    )
    how.add_argument("--simulations", type=int, metavar="N", help="for --method simulation; default 4000")
    how.add_argument("--seed", type=int, metavar="N", help="default 0")
    parser.add_argument("--csv", action="store_true", help="CSV at full precision; implied by -o FILE.csv")
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    fit, usual = _fit(args)
    axes = _axes(fit, args, usual)
    given = {name: getattr(args, name) for name in _PASSED_ON} | {"draws": args.simulations}
    given["effects"] = _setting(fit, args.effect, "--effect b=1.5") or None
    chosen = {name: value for name, value in given.items() if value is not None}
    if args.plot:
        _plot(fit, args, axes, chosen)
        return 0
    rows = _rows(fit, args, axes)
    if args.contrast:
        sides = (_setting(fit, words, "--contrast arm=drug") for words in (args.contrast, args.against))
        table = fit.predict_contrast(next(sides), next(sides), rows, kind=args.kind or "difference", **chosen)
    elif args.slope:
        table = fit.predict_slope(args.slope, rows, **chosen)
    elif args.icc:
        table = fit.predict_icc(rows, shared=args.shared, scale=args.icc, **chosen)
    else:
        table = fit.predict(rows, **chosen)
    as_csv = args.csv or (args.output or "").lower().endswith(".csv")
    options.emit(args, _csv(table) if as_csv else _text(table))
    return 0


def _check(args: argparse.Namespace) -> None:
    if bool(args.contrast) != bool(args.against) or (args.kind and not args.contrast):
        raise ModelError("a contrast needs both sides, like --contrast arm=drug --against arm=placebo")
    if args.shared and not args.icc:
        raise ModelError("--shared is for --icc")
    if args.plot:
        if args.rows or args.csv or not args.output:
            raise ModelError("--plot takes its covariates from --at, and needs -o FILE, such as curve.png")
        picture_format(args.output)
    if args.output:
        options.protect(args.output, [args.fit, args.rows, args.over, args.draws])


def _fit(args: argparse.Namespace) -> tuple[Fit, Axes]:
    """The fit, and a model file's own points."""
    from marginalize.fitted import Fit, read_fit
    from marginalize.model.files.model_file import read_model

    if args.fit.lower().endswith(".toml"):
        described: Any = read_model(args.fit)
        units = described.units.get("value") if described.quantity == "mean" else None
        return Fit(described.model, described.values or None, draws=args.draws, units=units), described.at
    fit = read_fit(args.fit)
    return (fit.with_draws(args.draws) if args.draws else fit), {}


def _value(fit: Fit, name: str, text: str) -> str | float:
    numeric = name in (*fit.covariates, *fit.model.effects) and name not in fit.levels
    return options.double(name, text) if numeric else text


def _setting(fit: Fit, words: list[str], example: str) -> dict[str, str | float]:
    return {name: _value(fit, name, text) for name, text in options.assignments(words, example).items()}


def _axes(fit: Fit, args: argparse.Namespace, usual: Axes) -> Axes:

    axes = options.axes(args)
    require_known(axes, [*fit.covariates, *(fit.model.effects if args.target == "conditional" else ())])
    if not args.rows and not args.over:
        axes = {**{name: values for name, values in usual.items() if name in fit.covariates}, **axes}
    return {name: [_value(fit, name, text) for text in values] for name, values in axes.items()}


def _rows(fit: Fit, args: argparse.Namespace, axes: Axes) -> dict[str, Any]:
    import numpy as np

    from marginalize.data.columns import size_of
    from marginalize.model.files.typed_ranges import MAX_POINTS

    columns, points = fit.read(args.rows, fit.model.effects), options.grid(axes)
    if twice := axes.keys() & columns.keys():
        raise ModelError(f"{min(twice)} is given both in {args.rows} and by --at")
    if axes and size_of(columns) * len(points) > 10 * MAX_POINTS:
        raise ModelError(f"--rows and --at make more than {10 * MAX_POINTS:,} rows")
    crossed = {name: np.tile([point[name] for point in points], size_of(columns)) for name in axes}
    return {**{name: np.repeat(column, len(points)) for name, column in columns.items()}, **crossed}


def _plot(fit: Fit, args: argparse.Namespace, axes: Axes, chosen: dict[str, Any]) -> None:
    """The values of --at for the plotted covariate give the span; the others' make the panels."""
    from marginalize.extras import require

    require("matplotlib").use("agg")
    ends = axes.pop(args.plot, [])
    points = options.grid(axes)
    panels = {name: [point[name] for point in points] for name in axes}
    figure = fit.plot(args.plot, by=panels, span=(min(ends), max(ends)) if ends else None, **chosen)
    write_figure(args.output, figure)


def _cells(table: Any) -> Any:
    return table.astype(object).where(table.notna(), None).itertuples(index=False)


def _csv(table: Any) -> str:
    return csv_text(table.columns, _cells(table))


def _text(table: Any) -> str:
    from marginalize.fitted.design.encoding import as_typed

    labels, rest = table.split()
    rest["extrapolation"] = (
        rest["extrapolation"].astype(object).map({True: "yes", False: "no"}).fillna("unknown")
    )
    # The numbers of the rows are shown as given; the results to six digits.
    for name in rest.columns.intersection(["estimate", "se", "lower", "upper", "out_of_range"]):
        rest[name] = rest[name].map("{:.6g}".format)
    cells = (["NA" if cell is None else as_typed(cell) for cell in row] for row in _cells(rest))
    return "\n".join([*labels, "", aligned([rest.columns, *cells])])
