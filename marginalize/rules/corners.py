"""States where a quantity has no derivative because a kink is not averaged out."""

from collections.abc import Iterator

import sympy
from sympy import Eq, Expr, Ne, Or, Symbol

from marginalize.errors import UndefinedError
from marginalize.rules.algebraic import size
from marginalize.rules.gaussian import vanishing_part
from marginalize.rules.kinks import spread_of
from marginalize.rules.rule import open_nodes
from marginalize.rules.terms import depends, is_zero, linear
from marginalize.symbolic.building import substitute
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.expectation import Expectation
from marginalize.symbolic.kinks import between_jumps, boundaries, gap
from marginalize.symbolic.laws import Elliptical, Law

_MAX_COMPARED = 200  # operations in an expression whose slopes are compared across a kink


def corners(expr: Expr, by: Symbol, node: Expectation | None = None) -> Iterator[Condition]:
    """Conditions for a derivative in `by`, of an expression whose mixtures are summed out.

    A kink in a linear form of the effects counts where that form has no variation.
    """
    for inner in open_nodes(expr):
        yield from corners(inner.integrand, by, inner)
    in_law = node is not None and any(by in law.free_symbols for law in node.laws)
    for decider, kinks in boundaries(expr, None if in_law else by).items():
        random = node is not None and depends(decider, node.effects)
        escapes = []
        if not (random and in_law):
            if by not in decider.free_symbols or _joins_smoothly(expr, decider, kinks, by):
                continue
            escapes.append(Eq(between_jumps(decider, by), 0))
        if node is not None and random:
            if (spread := spread_of(decider, node)) is None:
                continue
            # Without variation the form has one value, which it takes at the centre of each law.
            paths = {name: path for law in node.laws for name, path in _centres(law).items()}
            decider = substitute(decider, paths)
            escapes = [Ne(vanishing_part(spread), 0), *(e for e in escapes if not depends(e, node.effects))]
        yield Condition(Or(Ne(decider, 0), *escapes), "it has no derivative at a kink", existence=False)


def _centres(law: Law) -> dict[str, Expr]:
    if isinstance(law, Elliptical):
        return {effect.name: centre for effect, centre in zip(law.effects, law.centre, strict=True)}
    paths = {effect.name: effect for effect in law.effects} | law.standard()[0]
    return {name: path.xreplace(dict.fromkeys(law.effects, sympy.S.Zero)) for name, path in paths.items()}


def _joins_smoothly(expr: Expr, decider: Expr, kinks: list[Expr], by: Symbol) -> bool:
    """Whether the slopes on both sides agree at the kink, as for Max(0, x)**2."""
    if any(isinstance(kink, Eq | Ne) for kink in kinks) or not (form := linear(decider, [by])):
        return False
    if size(expr) > _MAX_COMPARED:
        return False
    try:
        root = {by.name: -form.intercept / form.slope}
        return is_zero(substitute(between_jumps(gap(expr, decider, kinks), by), root))
    except UndefinedError:
        return False
