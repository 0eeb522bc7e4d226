"""From vectors to scalars: effects are projected, and each product that is left gets a name of its own."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from sympy import Basic, Expr, Symbol

from marginalize.errors import ModelError
from marginalize.symbolic.building import symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Law
from marginalize.symbolic.laws.vector import VectorLaw
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.vectors.products import Product, is_direction, products_in

T = TypeVar("T")


def all_names(*parts: Basic) -> set[str]:
    """The names, bound or free."""
    return {own.name for part in parts for own in part.atoms(Symbol)}


def project(
    parts: Sequence[Expr], laws: Iterable[Law]
) -> tuple[list[Expr], tuple[Law, ...], dict[Expr, Expr]]:
    """The parts and the laws with scalar effects in place of the projections z'b, and those by projection."""
    parts, laws, effects = list(parts), tuple(laws), dict[Expr, Expr]()
    vectors, kept = [law for law in laws if isinstance(law, VectorLaw)], list[Law]()
    taken = all_names(*parts, *laws) if vectors else set()
    for law in laws:
        if not isinstance(law, VectorLaw):
            kept.append(law)
            continue
        found = law.projection(parts, taken, f"u_{law.effect}" if vectors[1:] else "u")
        parts, effects = [part.xreplace(found.effects) for part in parts], {**effects, **found.effects}
        kept += found.laws
        taken |= all_names(*found.laws)
    # The law of one projection can hold another vector effect, as that of b'c would.
    for law in vectors:
        if any(law.effect in own.free_symbols for own in kept):
            raise ModelError(f"the vector effect {law.effect} cannot stand in a product with another effect")
    return parts, tuple(kept), effects


def projected(node: Basic) -> Any:
    """With every expectation over scalar effects."""
    if not node.has(VectorLaw) or isinstance(node, Law):
        return node
    node = node.func(*map(projected, node.args))
    if not isinstance(node, Expectation):
        return node
    (integrand,), laws, _ = project([node.integrand], node.laws)
    return Expectation(integrand, *laws)


def scalar_names(parts: Sequence[Basic], taken: Collection[str] = ()) -> dict[Product, Symbol]:
    """A symbol for each product, named as the product is written."""
    names, used = {}, {*taken, *all_names(*parts)}
    for own in products_in(*parts):
        is_gradient = any(is_direction(factor.name) for factor in own.free_symbols)
        name = own.written() + " along the direction" * is_gradient
        while name in used:
            name += "*"
        used.add(name)
        names[own] = symbol(name)
    return names


def squares(names: Mapping[Product, Symbol]) -> Iterator[Condition]:
    """The signs that the names no longer show."""
    for own, name in names.items():
        if own.is_nonnegative:
            yield Condition(name >= 0, f"{name} must not be negative")


def mapped(record: T, change: Callable[[Basic], Any]) -> T:
    """Steps, conditions or any other such record, with each expression in it changed."""
    own: Any = record
    if isinstance(own, Basic):
        return change(own)
    if isinstance(own, tuple):
        return cast(T, tuple(mapped(part, change) for part in own))
    if not is_dataclass(own) or isinstance(own, type):
        return record
    return cast(T, replace(own, **{f.name: mapped(getattr(own, f.name), change) for f in fields(own)}))


def expressions_in(record: Any) -> list[Basic]:
    found: list[Basic] = []

    def note(part: Basic) -> Basic:
        found.append(part)
        return part

    mapped(record, note)
    return found
