"""Evaluation points: mappings from names or symbols to values."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

from marginalize.errors import ModelError, unknown
from marginalize.symbolic.expressions import name_of

Point = Mapping[Any, Any]


def by_name(at: Point | None, known: Collection[str]) -> dict[str, Any]:
    """The point keyed by names, each of which must be known."""
    if at is None:
        return {}
    if not hasattr(at, "items"):
        raise ModelError(f"a point maps names to values, like {{'x': 1}}, but got {type(at).__name__}")
    values = {}
    for key, value in at.items():
        name = name_of(key)
        if name not in known:
            raise unknown("name", name, sorted(known))
        if name in values:
            raise ModelError(f"{name} is given twice")
        values[name] = value
    return values


def require_names(given: Collection[str], needed: frozenset[str]) -> None:
    if missing := needed.difference(given):
        raise ModelError(
            f"missing a value for {', '.join(sorted(missing))}; needed: {', '.join(sorted(needed))}"
        )


def describe(point: Mapping[str, Fraction], names: Collection[str]) -> str:
    """The named part of a point, to end a message with."""
    from mpmath.libmp import from_rational, to_str

    shown = [
        f"{name} = {to_str(from_rational(value.numerator, value.denominator, 64, 'n'), 15).removesuffix('.0')}"
        for name, value in sorted(point.items())
        if name in names
    ]
    return f" (at {', '.join(shown)})" if shown else ""
