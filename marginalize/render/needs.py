"""What a quantity needs beyond its conditions, as conditions that a reader is shown."""

from collections.abc import Iterable
from dataclasses import fields, replace

from sympy import Expr, Gt, Lt, Ne
from sympy.logic.boolalg import Boolean

from marginalize.symbolic.building import unsigned
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.record import Record


class Exists(Boolean):
    """The statement that its argument has a value."""


def _statement(need: Expr) -> Boolean:
    is_quotient = need.is_Pow and need.exp.is_Integer and not need.has(Node)
    return Ne(need.base, 0, evaluate=False) if is_quotient and need.exp < 0 else Exists(need)


def with_needs(record: Record, needs: Iterable[Expr]) -> Record:
    """A cancelled or differentiated part must still exist, though the result no longer shows it."""
    result = unsigned(record.result)
    stated = [unsigned(own.holds) for own in record.conditions if own.existence]
    positive = {own.gts - own.lts for own in stated if isinstance(own, Gt | Lt)}
    hidden = [
        need
        for need in needs
        if not result.has(own := unsigned(need))
        and not (own.is_Pow and own.base in positive and not own.exp.has(Node))
    ]
    added = (Condition(_statement(need), "a part of it has no value") for need in hidden)
    plain = Record(*(getattr(record, field.name) for field in fields(Record)))
    return replace(plain, conditions=(*record.conditions, *added))
