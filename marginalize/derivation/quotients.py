"""The quotient E[f w]/E[w] as it is printed, once the rules have closed both of its parts."""

from collections.abc import Iterable, Iterator
from itertools import product

import sympy
from sympy import Add, Basic, Expr, Mul, Piecewise

from marginalize.symbolic.building import unsigned
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.kinks import JUMPS, kinks_in, sides_of
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.record import Step


def shortening(quotient: Expr, requirements: Iterable[Condition]) -> Iterator[Step]:
    if (possible := quotient.xreplace(_decided_kinks(quotient, requirements))) != quotient:
        yield Step("cases", quotient, possible, possible, "what is given is possible")
    if possible.has(Node):
        return
    if (short := min(possible, _by_cases(possible), _by_terms(possible), key=sympy.count_ops)) != possible:
        yield Step("simplify", possible, short, short, "dividing", bookkeeping=True)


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
