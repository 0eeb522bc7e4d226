"""What generated code is made of, whatever its language: expressions, sums, choices and guards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy
from sympy import Basic, Dummy, Expr, Rational, Symbol, Tuple

_REACH = Rational(16, 5)  # of the tanh-sinh rule: its outer nodes lie within 2e-17 of the ends


class Operation(Expr):
    """A node that SymPy carries along and knows nothing about."""

    is_commutative = True
    is_number = False


class Select(Operation):
    """Select(statement, value if it holds, value otherwise)."""


class Guarded(Operation):
    """Guarded(value, *statements): NaN unless all the statements hold."""


class Total(Operation):
    """Total(term, index, count, *(symbol, value)): the sum over index = 0, ..., count - 1.

    Each pair defines a symbol inside the sum.
    """


@dataclass(frozen=True)
class Routine:
    """A function of named inputs. The expressions' other symbols are Dummies, which `definitions` gives."""

    inputs: tuple[str, ...]
    value: Expr
    definitions: Mapping[Symbol, Expr] = field(default_factory=dict)


def call(name: str, *args: Any) -> Expr:
    """A function known to the languages by its name, which SymPy leaves alone."""
    return sympy.Function(name, real=True)(*args)


def local(name: str) -> Dummy:
    return Dummy(name, real=True)


def trapezoid(term: Expr, x: Symbol, low: Any, high: Any, count: int, *inner: Basic) -> Expr:
    """The integral over x of a term that is negligible at both ends, from `count` evenly spaced nodes.

    For a term analytic in a strip of half-width d, the error falls like exp(-2 pi d / step).
    """
    index, step = local("k"), (high - low) / sympy.S(count - 1)
    return step * Total(term, index, sympy.Integer(count), Tuple(x, low + step * index), *inner)


def tanh_sinh(term: Expr, x: Symbol, low: Any, high: Any, count: int, *inner: Basic) -> Expr:
    """The integral over x from `low` to `high`, by the trapezoid rule in t.

    x lies a share expit(pi sinh t) of the way. The nodes crowd towards both ends, so the term need only be
    analytic between them.
    """
    t, s, share = local("t"), local("s"), local("share")
    weight = sympy.cosh(t) * share * call("expit", -s)
    places = Tuple(s, sympy.pi * sympy.sinh(t)), Tuple(share, call("expit", s))
    node = Tuple(x, low + (high - low) * share)
    return sympy.Mul(
        sympy.pi,
        high - low,
        trapezoid(sympy.Mul(term, weight, evaluate=False), t, -_REACH, _REACH, count, *places, node, *inner),
    )
