"""Linearity, in its three uses: to close a sum, to lower its dimension, and to close a part of it."""

from sympy import Add, Expr, Mul, S

from marginalize.rules.library.structure import over
from marginalize.rules.rule import Rewrite, open_nodes, rule
from marginalize.rules.search import Search
from marginalize.rules.simplification.algebraic import size
from marginalize.rules.terms import (
    Terms,
    expand_terms,
    expansion_size,
    join_terms,
    merge_exponentials,
    split_product,
    split_sum,
)
from marginalize.symbolic.building import exponential
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import MAX_TERMS, Effects, whole_power

_WORTH_A_TRIAL = 12  # terms; a larger product is multiplied out only if its hardest term closes


def term_by_term(terms: Terms, node: Expectation, reason: str) -> Rewrite:
    value = Add(*(over(_rejoined(weight, product), node.laws) for product, weight in terms.items()))
    return Rewrite(value, reason, may_cancel=not _all_positive(terms))


def _rejoined(weight: Expr, product: Expr) -> Expr:
    """exp(eta) exp(b) as exp(eta + b) again: it was split only to collect terms."""
    exponent, rest = merge_exponentials([*Mul.make_args(weight), *Mul.make_args(product)])
    return Mul(exponential(exponent), *rest)


def _all_positive(terms: Terms) -> bool:
    return all(
        product == 1 or (product.is_positive and weight.is_positive) for product, weight in terms.items()
    )


def _hardest_term(expr: Expr, effects: Effects) -> Expr:
    base, count = whole_power(expr)
    if expr.is_Mul:
        return expr.func(*(_hardest_term(factor, effects) for factor in split_product(expr, effects)[1]))
    if expansion_size(base, effects) > 1:
        return _hardest_term(max(split_sum(base, effects)[1], key=size), effects) ** count
    return expr


def _is_complement(node: Expectation) -> bool:
    """1 - g under laws of several kinds. One law is tried first, so that an open rest keeps its 1."""
    mixed = len(node.laws) > 1 and not all(isinstance(law, Normal) for law in node.laws)
    return mixed and node.integrand.is_Add and len(split_sum(node.integrand, node.effects)[1]) == 1


def _is_long(node: Expectation) -> bool:
    """Hundreds of products in one effect, as in an ordinal variance. One integral is shorter, and quicker."""
    terms = Add.make_args(node.integrand)
    if len(terms) <= MAX_TERMS or len(node.effects) > 1:
        return False
    return sum(len(split_product(term, node.effects)[1]) > 1 for term in terms) > MAX_TERMS


@rule("linearity", probes=True)
def linearity(node: Expectation, search: Search) -> Rewrite | None:
    count = expansion_size(node.integrand, node.effects)
    if count == 1 or _is_complement(node) or _is_long(node):
        return None
    if count > _WORTH_A_TRIAL and len(node.effects) == 1 and not node.integrand.is_Add:
        trial = search.outcome(Expectation(_hardest_term(node.integrand, node.effects), *node.laws))
        if open_nodes(trial.value):
            return None
    terms = expand_terms(node.integrand, node.effects)
    return None if terms is None else term_by_term(terms, node, "linearity")


def _as_written(node: Expectation) -> Terms:
    fixed, random = split_sum(node.integrand, node.effects)
    return {S.One: fixed, **dict.fromkeys(random, S.One)}


@rule("linearity")
def separate(node: Expectation) -> Rewrite | None:
    """Terms may each have a lower dimension than their sum."""
    if len(node.effects) == 1 or not node.integrand.is_Add:
        return None
    return term_by_term(_as_written(node), node, "linearity")


@rule("linearity", probes=True)
def close_what_closes(node: Expectation, search: Search) -> Rewrite | None:
    """Take out the terms that close. The others stay together, with the constant that they may cancel."""
    if _is_long(node):
        return None
    terms: Terms | None = _as_written(node) if node.integrand.is_Add else None
    if terms is None and 1 < expansion_size(node.integrand, node.effects) <= _WORTH_A_TRIAL:
        terms = expand_terms(node.integrand, node.effects)
        # Multiplying out a difference would trade one well-behaved integral for a cancellation.
        if terms is None or any(weight.could_extract_minus_sign() for weight in terms.values()):
            return None
    closed = {
        product: weight
        for product, weight in (terms or {}).items()
        if product != 1 and not open_nodes(search.outcome(Expectation(product, *node.laws)).value)
    }
    if not terms or not closed:
        return None
    rest = join_terms({product: weight for product, weight in terms.items() if product not in closed})
    return term_by_term({**closed, rest: S.One}, node, "linearity")
