"""The quotient E[f w]/E[w] as it is printed, once the rules have closed both of its parts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import sympy
from sympy import Add, Basic, Expr, Mul, Piecewise

from marginalize.rules import Solution
from marginalize.symbolic.building import unsigned
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.kinks import JUMPS, kinks_in, sides_of
from marginalize.symbolic.nodes.binding import Node, outermost
from marginalize.symbolic.ranges import value_range
from marginalize.symbolic.record import Step


def shortening(quotient: Expr, requirements: Iterable[Condition]) -> Iterator[Step]:
    if (possible := quotient.xreplace(_decided_kinks(quotient, requirements))) != quotient:
        yield Step("cases", quotient, possible, possible, "what is given is possible")
    if possible.has(Node):
        return
    if (short := min(possible, _by_cases(possible), _by_terms(possible), key=sympy.count_ops)) != possible:
        yield Step("simplify", possible, short, short, "dividing", bookkeeping=True)


def without_undefined_cases(found: Solution) -> Solution:
    """Dividing by cases, one of which is zero, leaves a case with no value. A condition takes its place."""
    taken = outermost(sympy.Tuple(found.result, *found.needs), (Node, Piecewise))
    partial = [own for own in taken if isinstance(own, Piecewise) and _defined(own) != own]
    if not partial or any(case.has(Node) for own in partial for _, case in own.args):
        return found

    def shown(expr: Expr) -> Expr:
        return expr.xreplace({own: _defined(own) for own in expr.atoms(Piecewise)})

    steps = (
        replace(s, before=shown(s.before), after=shown(s.after), result=shown(s.result)) for s in found.steps
    )
    required = (Condition(_where_defined(own), "it divides by zero", existence=False) for own in partial)
    needs = (own for own in map(shown, found.needs) if value_range(own) is None)
    conditions = tuple(dict.fromkeys([*found.conditions, *required]))
    return Solution(shown(found.result), tuple(steps), conditions, tuple(needs))


def _has_value(branch: Expr) -> bool:
    return branch.has(Piecewise) or not branch.has(sympy.nan, sympy.zoo)


def _defined(cases: Piecewise) -> Expr:
    """The cases that have a value, of which the last takes in the rest."""
    kept = [(value, case) for value, case in cases.args if _has_value(value)]
    return Piecewise(*kept[:-1], (kept[-1][0], True)) if 0 < len(kept) < len(cases.args) else cases


def _where_defined(cases: Piecewise) -> Basic:
    holds = sympy.false
    for value, case in reversed(cases.args):
        holds = case | holds if _has_value(value) else ~case & holds
    return sympy.simplify_logic(holds, deep=False)


def _by_cases(quotient: Expr) -> Expr:
    """One list of cases, where the numerator and the denominator have the same."""
    cases, rest = sympy.sift(Mul.make_args(quotient), lambda f: isinstance(f, Piecewise), binary=True)
    if len(cases) < 2 or len({tuple(case for _, case in own.args) for own in cases}) > 1:
        return quotient
    branches = zip(*(own.args for own in cases), strict=True)
    return Piecewise(*((Mul(*rest, *(value for value, _ in own)), own[0].cond) for own in branches))


def _by_terms(quotient: Expr) -> Expr:
    """(m P + d)/P as m + d/P."""
    sums, rest = sympy.sift(Mul.make_args(quotient), lambda factor: factor.is_Add, binary=True)
    return Add(*(Mul(term, *rest) for term in sums[0].args)) if len(sums) == 1 else quotient


def _decided_kinks(expr: Expr, requirements: Iterable[Condition]) -> dict[Basic, Basic]:
    """What each kink reads as, where a requirement such as c < d says on which side of it we are."""
    orders = [
        own.holds for own in requirements if isinstance(own.holds, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le)
    ]
    found = {}
    for kink, order in product(kinks_in(expr), orders):
        decider, above, below = sides_of(kink)
        if "=" in order.rel_op and isinstance(kink, JUMPS):
            continue
        ours, gap = (own.as_content_primitive()[1] for own in (unsigned(decider), order.gts - order.lts))
        if ours in (gap, -gap):
            found[kink] = above if ours == gap else below
    return found
