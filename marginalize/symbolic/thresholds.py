"""Comparisons of a name with a constant, such as dose == 0.3.

The float 0.3 is not 3/10, but compared with 3/10 it counts as equal. Moving each such constant to its
nearest double does just that, and changes the outcome for no other float.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from fractions import Fraction

import sympy
from sympy import Abs, Basic, DiracDelta, Dummy, Expr, Max, Min
from sympy.core.relational import Relational

from marginalize.errors import UndefinedError
from marginalize.symbolic.building import names_in, substitute
from marginalize.symbolic.kinks import JUMPS
from marginalize.symbolic.laws import Discrete, Law, NormalMixture
from marginalize.symbolic.nodes.binding import Binding
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.polynomials import linear

Gap = Callable[[Expr, Expr], Expr | None]
_DIGITS = 40  # of an irrational constant, to find its nearest double


def with_thresholds(expr: Basic, names: Collection[str], gap: Gap) -> Basic:
    """The expression with `gap(value, constant)` in place of value - constant in each comparison of the two.

    A value is one of `names`, or their Abs, Max or Min. Where `gap` gives None the comparison stays.
    """
    if isinstance(expr, Binding):
        names = set(names) - expr.bound_names
    if not expr.args or not expr.has(DiracDelta, *JUMPS):
        return expr
    if isinstance(expr, Expectation) and (total := _by_components(expr)) is not None:
        return expr if (found := with_thresholds(total, names, gap)) == total else found
    args = [with_thresholds(arg, names, gap) for arg in expr.args]
    for law in expr.laws if isinstance(expr, Expectation) else ():
        if any(jump.has(*law.effects) for jump in args[0].atoms(*JUMPS)):
            args[0] = _at_each_point(args[0], law, names, gap)
    if isinstance(expr, (DiracDelta, *JUMPS)):
        is_relation = isinstance(expr, Relational)
        if found := _threshold(args[0] - args[1] if is_relation else args[0], names):
            slope, value, constant = found
            if (moved := gap(value, constant)) is not None:
                args[: 1 + is_relation] = [slope * moved, sympy.S.Zero][: 1 + is_relation]
    return expr if all(new is old for new, old in zip(args, expr.args, strict=True)) else expr.func(*args)


def _by_components(node: Expectation) -> Expr | None:
    """As a sum over a mixture's components, where one of them does not vary."""
    for law in node.laws:
        if isinstance(law, NormalMixture) and any(part.constants() for part in law.parts):
            others = [other for other in node.laws if other is not law]
            terms = law.components(node.integrand)
            return sympy.Add(*(weight * Expectation(f, *own, *others) for weight, (f, own) in terms))
    return None


def _at_each_point(integrand: Expr, law: Law, names: Collection[str], gap: Gap) -> Expr:
    """A discrete effect is a constant at each of its points, and so is one that does not vary."""

    def moved(values: Mapping[str, Expr]) -> Expr | None:
        with suppress(UndefinedError):
            there = substitute(integrand, values)
            return None if (found := with_thresholds(there, names, gap)) == there else found
        return None

    if not isinstance(law, Discrete):
        constants = law.constants()
        return integrand if not constants or (found := moved(constants)) is None else found
    branches = [
        (found, sympy.And(*map(sympy.Eq, law.effects, point)))
        for point in law.points
        if (found := moved({b.name: x for b, x in zip(law.effects, point, strict=True)})) is not None
    ]
    return sympy.Piecewise(*branches, (integrand, True)) if branches else integrand


def _threshold(decider: Expr, names: Collection[str]) -> tuple[Expr, Expr, Expr] | None:
    """The decider as slope * (value - constant)."""
    if not decider.free_symbols or not names_in(decider) <= set(names):
        return None
    unknown = Dummy(real=True)
    for value in filter(_is_exact, decider.atoms(sympy.Symbol, Abs, Max, Min)):
        form = linear(decider.xreplace({value: unknown}), [unknown])
        if form and form.slope.is_number and form.slope != 0 and form.intercept.is_number:
            return form.slope, value, -form.intercept / form.slope
    return None


def _is_exact(value: Expr) -> bool:
    """Whether it is a double wherever its names are."""
    if value.is_Rational:
        return bool(nearest_double(value) == value)
    return bool(value.is_Symbol or (isinstance(value, Abs | Max | Min) and all(map(_is_exact, value.args))))


def nearest_double(constant: Expr) -> Expr:
    """The nearest double as a rational number, or the constant itself beyond their range."""
    exact = constant if constant.is_Rational else sympy.Rational(constant.evalf(_DIGITS))
    try:
        rounded = float(Fraction(int(exact.p), int(exact.q)))
    except OverflowError:
        return constant
    return sympy.Rational(rounded) if rounded and math.isfinite(rounded) else constant


def for_doubles(expr: Basic, names: Collection[str]) -> Basic:
    """The expression for points at which `names` are floats. It is `expr` itself where nothing moves."""

    def gap(value: Expr, constant: Expr) -> Expr | None:
        return None if (double := nearest_double(constant)) == constant else value - double

    return with_thresholds(expr, names, gap)
