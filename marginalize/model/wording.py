"""Expressions inside the sentences and tables that describe a quantity."""

from collections.abc import Iterable, Mapping, Sequence

from sympy import Basic, Expr, Tuple

from marginalize.render.arranging import Style
from marginalize.render.plain_text import formula
from marginalize.symbolic.building import symbol


def maths(expr: Basic) -> str:
    """The expression between backticks, which renderers set as maths."""
    if isinstance(expr, Tuple):
        return ", ".join(map(maths, expr))
    return f"`{formula(expr, Style()).replace('`', '')}`"


def listed(names: Iterable[str]) -> str:
    return ", ".join(maths(symbol(name)) for name in names)


def in_words(setting: Mapping[str, Expr]) -> str:
    return ", ".join(f"{maths(symbol(name))} = {maths(value)}" for name, value in setting.items())


def describe(setting: Mapping[str, Expr]) -> str:
    """The setting for an error message."""
    return in_words(setting).replace("`", "")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table as text, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
