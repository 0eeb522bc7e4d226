"""Rules that hold for every law: constants, unused effects and independence."""

from collections.abc import Iterable
from typing import Any

from sympy import Mul

from marginalize.rules.rule import Rewrite, rule
from marginalize.rules.simplification.assumptions import Assumptions
from marginalize.rules.terms import split_product
from marginalize.symbolic.laws import Law, LogPositiveStable, Normal, ScalarLaw
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import depends


def standard_law(node: Expectation) -> Law | None:
    """The law of a single effect, if in the standard form that its transforms and symmetry describe."""
    law = node.laws[0]
    if len(node.effects) > 1 or not (isinstance(law, LogPositiveStable) or law.standard()[1] == (law,)):
        return None
    return law


def inside(node: Expectation) -> Assumptions:
    """What holds inside the expectation: the effects lie in their supports, and its laws are laws."""
    required = (own.holds for law in node.laws if isinstance(law, ScalarLaw) for own in law.requirements())
    return Assumptions().given(required).over(node.laws)


def connected(groups: Iterable[Iterable[Any]]) -> list[set[Any]]:
    """Merge the groups that overlap."""
    merged: list[set[Any]] = []
    for group in map(set, groups):
        touching = [other for other in merged if other & group]
        merged = [other for other in merged if not other & group] + [group.union(*touching)]
    return merged


def independent_blocks(laws: Iterable[Law]) -> list[Law]:
    """The laws, with each normal law split into its uncorrelated blocks."""
    blocks = []
    for law in laws:
        if not isinstance(law, Normal) or len(law.effects) == 1:
            blocks.append(law)
            continue
        linked = ({i, *(j for j, entry in enumerate(row) if entry != 0)} for i, row in enumerate(law.matrix))
        blocks += [law.restricted(sorted(block)) for block in sorted(connected(linked), key=min)]
    return blocks


def laws_used(integrand: Any, laws: Iterable[Law]) -> tuple[Law, ...]:
    free = integrand.free_symbols
    kept = []
    for law in laws:
        if used := [effect for effect in law.effects if effect in free]:
            kept.append(law.marginal(used) if len(used) < len(law.effects) else law)
    return tuple(kept)


def over(integrand: Any, laws: Iterable[Law]) -> Any:
    """E[integrand], over those of the laws that it uses and with its constant factor outside."""
    laws = laws_used(integrand, laws)
    constant, factors = split_product(integrand, [effect for law in laws for effect in law.effects])
    return constant * Expectation(Mul(*factors), *laws)


@rule("unused effects")
def unused(node: Expectation) -> Rewrite | None:
    laws = laws_used(node.integrand, node.laws)
    if laws == node.laws:
        return None
    return Rewrite(
        Expectation(node.integrand, *laws), "effects that do not appear integrate to 1", bookkeeping=True
    )


@rule("constant factor")
def constant_factor(node: Expectation) -> Rewrite | None:
    if split_product(node.integrand, node.effects)[0] == 1:
        return None
    return Rewrite(over(node.integrand, node.laws), "constants leave the expectation", bookkeeping=True)


@rule("independence")
def independence(node: Expectation) -> Rewrite | None:
    if len(node.effects) == 1 or not node.integrand.is_Mul:
        return None
    blocks, factors = independent_blocks(node.laws), node.integrand.args
    uses = [{i for i, law in enumerate(blocks) if depends(factor, law.effects)} for factor in factors]
    groups = connected(uses)
    if len(groups) < 2:
        return None
    parts = (
        over(Mul(*(f for f, used in zip(factors, uses, strict=True) if used <= group)), blocks)
        for group in groups
    )
    return Rewrite(Mul(*parts), "the factors are independent")
