"""The nodes and weights of the two quadrature rules, as formulas in a loop's index."""

from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Expr, Rational

from marginalize.codegen.routine import Definitions, Loop, call, define, local, total

_REACH = Rational(16, 5)  # of the tanh-sinh rule: its outer nodes lie within 2e-17 of the ends


@dataclass(frozen=True)
class Point:
    place: Expr
    weight: Expr
    offset: Expr  # from the lower end: the place is as inexact as this is


def tanh_sinh(index: Expr, count: int, low: Any, high: Any, definitions: Definitions) -> Point:
    """The trapezoid rule in t, where the place lies a share expit(pi sinh t) of the way from low to high.

    The nodes crowd towards both ends, so the integrand need only be analytic between them.
    """
    step = 2 * _REACH / (count - 1)
    t = define(definitions, "t", step * define(definitions, "i", index - Rational(count - 1, 2)))
    s = define(definitions, "s", sympy.pi * call("sinh", t))
    offset = define(definitions, "offset", define(definitions, "width", high - low) * call("expit", s))
    return Point(low + offset, sympy.pi * step * call("cosh", t) * offset * call("expit", -s), offset)


def integral(term: Expr, x: sympy.Symbol, low: Any, high: Any, count: int, definitions: Definitions) -> Expr:
    """The integral of `term` over x by the tanh-sinh rule. It defines x."""
    index, value = local("k"), local("total")
    node = tanh_sinh(index, count, low, high, definitions)
    definitions[x] = node.place
    definitions.update(Loop(index, count, (total(value, node.weight * term),)).results)
    return value
