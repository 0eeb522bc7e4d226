"""`marginalize check`: compare a file of results with reference values."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from marginalize.cli import options
from marginalize.cli.table import add_jobs
from marginalize.errors import ModelError

if TYPE_CHECKING:
    from marginalize.derivation import Derivation

_EXAMPLE = """examples:
  marginalize check --results mine.csv --table logit.csv --rtol 1e-10
  marginalize check "mu + b" --link logit --family bernoulli --random "b ~ Normal(sd=sigma)" \\
      --results mine.csv

The exit status is 0 if every result is within the tolerance, and 1 if not."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLE
    options.add_model(parser, required=False)
    add = parser.add_argument
    add("--results", required=True, metavar="FILE", help="a column for each input, and one of results")
    add("--column", metavar="NAME", help="the column of results, if there are several other columns")
    add("--table", metavar="FILE", help="a table from `marginalize table`, in place of a model")
    add("--rtol", type=float, default=1e-12, help="the relative tolerance (default: 1e-12)")
    add("--atol", type=float, default=0.0, help="the absolute tolerance (default: 0)")
    add("--plot", metavar="FILE", help="save the error plot, as .png, .pdf or .svg")
    add_jobs(parser)


def run(args: argparse.Namespace) -> int:
    from marginalize.checking import check_results, read_table
    from marginalize.data import picture_format

    if args.plot:
        picture_format(args.plot)
    if bool(args.table) == options.has_model(args):
        raise ModelError("give either a model or --table, to check the results against")
    truth = read_table(args.table) if args.table else _derivation(args)
    report = check_results(
        args.results, truth, column=args.column, rtol=args.rtol, atol=args.atol, jobs=args.jobs
    )
    print(report)
    if args.plot:
        report.plot(args.plot)
    return int(not report.passed)


def _derivation(args: argparse.Namespace) -> Derivation:
    """The quantity, in which a column of the results file takes the place of a model file's value."""
    from marginalize.checking.results import named_in
    from marginalize.data import read_rows

    names = options.described(args).derivation().names
    return options.derivation(args, free=named_in(read_rows(args.results, names), names))
