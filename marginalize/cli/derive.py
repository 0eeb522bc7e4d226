"""`marginalize derive`: a derivation as text or Markdown."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from marginalize.cli import options

if TYPE_CHECKING:
    from marginalize.derivation import Derivation


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--form",
        choices=("summary", "formula", "steps", "markdown", "methods"),
        default="summary",
        help="summary (the default) has the model, the formula and its conditions; formula is one line",
    )
    add_presentation(parser)


def add_presentation(parser: ArgumentParser) -> None:
    parser.add_argument("--numeric", action="store_true", help="show a model file's values in place of names")
    parser.add_argument(
        "--symbol", action="append", default=[], metavar="NAME=LATEX", help="a name's LaTeX; repeatable"
    )
    parser.add_argument("--index", metavar="LETTERS", help="subscripts for cluster and observation, like ij")
    parser.add_argument("--title", metavar="TEXT", help="the title of a document or of Markdown")
    options.add_output(parser)


def presented(args: Namespace) -> tuple[Derivation, dict[str, str], str | None]:
    """The derivation to show, the LaTeX of its names, and its title."""
    described = options.described(args)
    derivation = described.fitted() if args.numeric else described.derivation()
    gone = {*options.assignments(args.set, ""), *(described.values if args.numeric else ())}
    symbols = {name: latex for name, latex in described.symbols.items() if name not in gone}
    symbols |= options.assignments(args.symbol, r"--symbol 'beta0=\alpha'")
    return derivation, symbols, args.title or described.title


def run(args: Namespace) -> int:
    derivation, symbols, title = presented(args)
    from marginalize.render import plain, steps_text

    forms = {
        "summary": lambda: str(derivation),
        "formula": lambda: plain(derivation),
        "steps": lambda: steps_text(derivation),
        "markdown": lambda: derivation.markdown(symbols=symbols, title=title, index=args.index),
        "methods": lambda: derivation.methods(),
    }
    options.emit(args, forms[args.form]())
    return 0
