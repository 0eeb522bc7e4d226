"""`marginalize r-exporter`: the R source of `write_fit`."""

import argparse

from marginalize.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'In R: source("write_fit.R"); write_fit(fit, "fit.json")'
    options.add_output(parser)


def run(args: argparse.Namespace) -> int:
    from marginalize.fitted.importers.r import r_exporter

    options.emit(args, r_exporter())
    return 0
