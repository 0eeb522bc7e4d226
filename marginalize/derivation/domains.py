"""What is required of a logarithm or a root that SymPy cancels as an expression is built."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy
from sympy import Basic, Expr

from marginalize.symbolic.building import names_in
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.kinks import JUMPS
from marginalize.symbolic.laws import Law
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.parsing import is_logarithm_or_root, logarithms_and_roots
from marginalize.symbolic.ranges import required_ranges, supports, value_range


def undone(operations: Iterable[Expr], result: Basic) -> list[Expr]:
    """The logarithms and roots whose arguments are no longer under one in the result."""
    kept = {own.args[0] for own in result.atoms(sympy.log, sympy.Pow) if is_logarithm_or_root(own)}
    return [own for own in operations if is_logarithm_or_root(own) and own.args[0] not in kept]


def undone_in_text(written: Any, expr: Expr) -> list[Expr]:
    """The same for a text and what it was read as, but for those that cases or a step may guard."""
    if not isinstance(written, str) or "Piecewise" in written:
        return []
    compared = names_in(*expr.atoms(*JUMPS))
    return [own for own in undone(logarithms_and_roots(written), expr) if compared.isdisjoint(names_in(own))]


def is_defined(operation: Expr, holder: str = "it") -> Condition:
    """Zero is allowed, as exp(log(t)) tends to a value there."""
    return Condition(operation.args[0] >= 0, f"{holder} holds {operation}, which is undefined")


def almost_surely(conditions: Iterable[Condition], laws: Sequence[Law]) -> Iterator[Condition]:
    """Each inequality, or if it holds effects, that it fails with probability zero."""
    for own in (own for own in conditions if own.holds is not sympy.true):
        names = names_in(own.holds)
        if not (used := [law for law in laws if names & names_in(*law.effects)]):
            yield own
            continue
        known = required_ranges(requirement for law in used for requirement in law.requirements())
        margin = value_range(own.holds.gts - own.holds.lts, known | supports(used, known))
        if margin is None or not margin.is_nonnegative:
            yield replace(own, holds=Expectation(sympy.Piecewise((0, own.holds), (1, True)), *used) <= 0)
