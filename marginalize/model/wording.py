"""Expressions inside the sentences and tables that describe a quantity."""

from collections.abc import Iterable, Mapping

from sympy import Expr

from marginalize.derivation import Derivation, combine
from marginalize.render.phrases import Phrase, maths
from marginalize.render.reports import prose
from marginalize.symbolic.building import symbol
from marginalize.symbolic.points import Point

NEGLIGIBLE = "0 to 12 decimals"


def is_negligible(quantity: Derivation, at: Point | None) -> bool:
    """Whether it is below 5e-13 in size. A zero by symmetry has no significant digit to show in a table."""
    size = combine("sqrt(q^2 + 1e-26)", q=quantity).reference(at, digits=2)
    return bool(size.value < 4e-13)


def listed(names: Iterable[str]) -> str:
    items = [maths(symbol(name)) for name in names]
    return prose.listed(items) if items else ""


def in_words(setting: Mapping[str, Expr]) -> Phrase:
    parts = [part for name, value in setting.items() for part in (", ", f"{maths(symbol(name))} = ", value)]
    return Phrase.of(*parts[1:])


def describe(setting: Mapping[str, Expr]) -> str:
    """The setting for an error message."""
    return in_words(setting).replace("`", "")
