"""Rules for one expectation inside another."""

from dataclasses import replace

from sympy import Expr, Mul, Ne, hyper

from marginalize.rules.growth import growth, surely_exists
from marginalize.rules.library.kinks import JUMPS_MEET, is_continuous
from marginalize.rules.library.structure import independent_blocks
from marginalize.rules.rule import Outcome, Rewrite, open_nodes, replace_nodes, rule
from marginalize.rules.search import Search
from marginalize.rules.simplification.algebraic import size
from marginalize.rules.simplification.tidy import tidy
from marginalize.rules.terms import split_product
from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.laws.base import Growth
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import Effects, depends

_WORTH_TIDYING = 200  # operations; each try at a longer formula takes most of a second


def _holds_throughout(outcome: Outcome, effects: Effects) -> bool:
    """Whether an inner result is good at every value of the outer effects, and quadrature can take it."""
    obstacles = [*(condition.holds for condition in outcome.conditions), *outcome.value.atoms(hyper)]
    return not any(depends(obstacle, effects) for obstacle in obstacles)


def _almost_surely(outcome: Outcome, outer: Expectation) -> Outcome:
    """Jumps may meet at a single value of an outer effect that has a density."""

    def relaxed(condition: Condition) -> Condition:
        holds = condition.holds
        if condition.reason == JUMPS_MEET and isinstance(holds, Ne) and depends(holds, outer.effects):
            return is_continuous(holds.lhs, outer) or condition
        return condition

    return replace(outcome, conditions=tuple(map(relaxed, outcome.conditions)))


def _keeps_existence(node: Expectation, value: Expr, held: Effects) -> bool:
    """Whether the inner average has no 0/0 of its own, and cannot have cancelled a divergence."""
    averaged = [effect for effect in node.effects if effect not in held]
    one_sign = Mul(*split_product(node.integrand, averaged)[1]).is_nonnegative
    return growth(value, held) is not Growth.SINGULAR and (surely_exists(node) or bool(one_sign))


@rule("inner expectation", probes=True)
def inner_first(node: Expectation, search: Search) -> Rewrite | None:
    outcomes = {}
    for inner in open_nodes(node.integrand):
        outcome = _almost_surely(search.outcome(inner), node)
        if not _holds_throughout(outcome, node.effects):
            outcome = search.reduced(inner)
        if outcome.value != inner:
            outcomes[inner] = outcome
    if not outcomes:
        return None
    integrand = replace_nodes(node.integrand, {inner: tidy(o.value) for inner, o in outcomes.items()})
    reasons = dict.fromkeys(reason for outcome in outcomes.values() for reason in outcome.reasons)
    conditions = tuple(condition for outcome in outcomes.values() for condition in outcome.conditions)
    reason = "; ".join(["the inner expectation first", *reasons])
    return Rewrite(Expectation(integrand, *node.laws), reason, conditions, bookkeeping=not reasons)


@rule("tower")
def tower(node: Expectation) -> Rewrite | None:
    """E[g E[f]] is one expectation, where the inner law is free of the outer effects."""
    factors = Mul.make_args(node.integrand)
    for inner in factors:
        if isinstance(inner, Expectation) and not any(depends(law, node.effects) for law in inner.laws):
            rest = Mul(*(factor for factor in factors if factor is not inner))
            joined = inner.renamed(names_in(node) | {effect.name for effect in node.effects})
            value = Expectation(rest * joined.integrand, *node.laws, *joined.laws)
            return Rewrite(value, "an average of averages is one average", bookkeeping=True)
    return None


@rule("iterated expectation", probes=True)
def one_law_first(node: Expectation, search: Search) -> Rewrite | None:
    """Close the expectation over one law while the other effects are held."""
    blocks = independent_blocks(node.laws)
    normals = [law for law in blocks if isinstance(law, Normal)]
    choices = [normals] * (1 < len(normals) < len(blocks)) + [[law] for law in blocks if len(blocks) > 1]
    for chosen in choices:
        others = [law for law in blocks if law not in chosen]
        held = [effect for law in others for effect in law.effects]
        inner = Expectation(node.integrand, *chosen)
        outcome = _almost_surely(search.outcome(inner), Expectation(inner, *others))
        if not _holds_throughout(outcome, held):
            continue
        names = ", ".join(effect.name for effect in inner.effects)
        if open_nodes(outcome.value):
            continue
        value = search.tidier.tidy(outcome.value) if size(outcome.value) <= _WORTH_TIDYING else outcome.value
        if _keeps_existence(node, value, held):
            reason = "; ".join([f"averaging over {names} first", *outcome.reasons])
            return Rewrite(Expectation(value, *others), reason, outcome.conditions)
    return None
