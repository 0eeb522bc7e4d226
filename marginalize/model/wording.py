"""Expressions inside the sentences and tables that describe a quantity."""

from collections.abc import Iterable, Mapping

from sympy import Expr

from marginalize.render.phrases import Phrase, maths
from marginalize.render.reports import prose
from marginalize.symbolic.building import symbol


def listed(names: Iterable[str]) -> str:
    items = [maths(symbol(name)) for name in names]
    return prose.listed(items) if items else ""


def in_words(setting: Mapping[str, Expr]) -> Phrase:
    parts = [part for name, value in setting.items() for part in (", ", f"{maths(symbol(name))} = ", value)]
    return Phrase.of(*parts[1:])


def describe(setting: Mapping[str, Expr]) -> str:
    """The setting for an error message."""
    return in_words(setting).replace("`", "")
