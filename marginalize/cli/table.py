"""`marginalize table`: write a table of reference values."""

import argparse
import sys

from marginalize.cli import options

_EXAMPLE = """example:
  marginalize table "mu + b" --link logit --family bernoulli --random "b ~ Normal(sd=sigma)" \\
      --over mu=-40:40 --over sigma=0.01:30 -o logit.csv

After an interruption, the same command resumes. The exit status is 1 if a point has no value."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLE
    options.add_model(parser)
    options.add_points(parser)
    options.add_domain(parser)
    options.add_digits(parser)
    parser.add_argument("--points", type=int, default=400, help="how many points --over gets (default: 400)")
    parser.add_argument("--seed", type=int, default=0, help="the seed of those points (default: 0)")
    parser.add_argument("--certify", action="store_true", help="prove each error bound")
    add_jobs(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the .csv or .json file to write"
    )


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, help="the most processes to use (default: one for each core)")


def run(args: argparse.Namespace) -> int:
    from marginalize.checking import write_table

    ranges, axes = options.domain(args), options.axes(args)
    axes = {name: values for name, values in axes.items() if name not in ranges}
    given = options.grid(axes)
    over = {
        **{name: [options.double(name, row[name]) for row in given] for name in axes},
        **{
            name: (options.double(name, low), options.double(name, high))
            for name, (low, high) in ranges.items()
        },
    }
    table = write_table(
        args.output,
        options.derivation(args, free=list(over)),
        over,
        digits=args.digits,
        points=args.points,
        seed=args.seed,
        certify=args.certify,
        jobs=args.jobs,
    )
    print(f"{args.output}: {table}")
    if table.failed:
        print(f"marginalize: the first failed point is {table.failed[0].failure}", file=sys.stderr)
    return int(bool(table.failed))
