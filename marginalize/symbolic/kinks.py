"""Kinks and jumps: the two sides of each, and derivatives across them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import sympy
from sympy import Abs, Basic, DiracDelta, Dummy, Expr, Heaviside, Max, Min, S, Symbol
from sympy.core.relational import Relational

from marginalize.errors import AccuracyError

JUMPS = (sympy.sign, Heaviside, Relational)
KINKS = (Abs, Max, Min, *JUMPS)


def sides_of(kink: Basic) -> tuple[Expr, Basic, Basic]:
    """The quantity whose sign decides the kink, and the kink where that is positive and negative."""
    if isinstance(kink, Max | Min):
        first, second, *rest = kink.args
        ahead, behind = kink.func(first, *rest), kink.func(second, *rest)
        return (first - second, ahead, behind) if isinstance(kink, Max) else (first - second, behind, ahead)
    if isinstance(kink, Relational):
        return kink.lhs - kink.rhs, kink.func(1, 0), kink.func(-1, 0)
    decider = kink.args[0]
    return (decider, decider, -decider) if isinstance(kink, Abs) else (decider, kink.func(1), kink.func(-1))


def kinks_in(expr: Basic) -> Iterator[Basic]:
    """The kinks outside any expectation. Those inside may be in effects of their own."""
    if not hasattr(expr, "substituted"):
        if isinstance(expr, KINKS):
            yield expr
        for arg in expr.args:
            yield from kinks_in(arg)


def _replaced(expr: Basic, values: Mapping[Basic, Basic]) -> Basic:
    if expr in values:
        return values[expr]
    if hasattr(expr, "substituted"):
        return expr
    args = tuple(_replaced(arg, values) for arg in expr.args)
    return expr if args == expr.args else expr.func(*args)


def boundaries(expr: Expr, by: Symbol | None = None) -> dict[Expr, list[Basic]]:
    """The kinks that move with `by`, or all, grouped under one decider for each boundary."""
    found = defaultdict(list)
    for kink in dict.fromkeys(kinks_in(expr)):
        decider = sides_of(kink)[0].as_content_primitive()[1]
        if by is None or by in decider.free_symbols:
            found[-decider if decider.could_extract_minus_sign() else decider].append(kink)
    return found


def gap(expr: Expr, decider: Expr, kinks: list[Basic]) -> Expr:
    """The expression as it reads above one of its `boundaries`, less how it reads below."""
    above, below = {}, {}
    for kink in kinks:
        own, *sides = sides_of(kink)
        above[kink], below[kink] = sides if own.as_content_primitive()[1] == decider else sides[::-1]
    return _replaced(expr, above) - _replaced(expr, below)


def _is_flat_root(power: Expr) -> bool:
    """A root such as sqrt(Max(0, x)), for which the chain rule gives 0/0 where it is flat."""
    return isinstance(power.base, Max) and power.exp.is_Rational and 0 < power.exp < 1


def _in_cases(root: Expr) -> Expr:
    decider, above, below = sides_of(root.base)
    return sympy.Piecewise((above**root.exp, decider > 0), (below**root.exp, True))


def between_jumps(expr: Expr, by: Symbol) -> Expr:
    """The derivative away from the jumps, where steps are constants."""
    expr = _replaced(expr, {root: _in_cases(root) for root in expr.atoms(sympy.Pow) if _is_flat_root(root)})
    held = {kink: Dummy(real=True) for kink in kinks_in(expr) if isinstance(kink, sympy.sign | Heaviside)}
    return _replaced(expr, held).diff(by).xreplace({name: kink for kink, name in held.items()})


def differentiate(expr: Expr, by: Symbol) -> Expr:
    """The derivative, with a Dirac delta of the height of each jump.

    The chain rule does not hold across a jump: it would turn f(step) into f'(step) delta, where the height
    is f(1) - f(0). And SymPy leaves the jumps of a Piecewise out.
    """
    total = between_jumps(expr, by)
    for decider, kinks in boundaries(expr, by).items():
        if any(isinstance(kink, JUMPS) for kink in kinks) and (speed := between_jumps(decider, by)) != 0:
            total += gap(expr, decider, kinks) * speed * DiracDelta(decider)
    if left := S(total).atoms(sympy.Derivative) - expr.atoms(sympy.Derivative):
        name = min(own.expr.func.__name__ for own in left)
        raise AccuracyError(f"the derivative of {name} in this argument has no standard form")
    return S(total)
