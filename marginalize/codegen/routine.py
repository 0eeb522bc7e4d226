"""What generated code is made of, whatever its language: expressions, choices, guards, loops and data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import sympy
from sympy import Basic, Dummy, Expr, Symbol
from sympy.logic.boolalg import BooleanAtom


class Operation(Expr):
    """A node that SymPy carries along and knows nothing about."""

    is_commutative = True
    is_number = False

    def __new__(cls, *args: Any) -> Any:
        return super().__new__(cls, *map(sympy.S, args))


class Select(Operation):
    """Select(statement, value if it holds, value otherwise). A comparison with NaN does not hold."""

    def __new__(cls, statement: Any, chosen: Any, other: Any) -> Any:
        if isinstance(statement, BooleanAtom):
            return sympy.S(chosen if statement else other)
        return super().__new__(cls, statement, chosen, other)


class Guarded(Operation):
    """Guarded(value, *statements): NaN unless all the statements hold."""


@dataclass(frozen=True)
class Carried:
    """A variable of a loop: it begins as `start`, and each pass turns `current` into `step`."""

    current: Symbol
    start: Expr
    step: Expr
    final: Symbol  # its value after the last pass


@dataclass(frozen=True)
class Loop:
    """For index = 0, ..., count - 1. Whatever depends on the index or a current value is computed inside."""

    index: Symbol
    count: int
    carried: tuple[Carried, ...]

    @property
    def results(self) -> dict[Symbol, "Loop"]:
        return {own.final: self for own in self.carried}


@dataclass(frozen=True)
class Entry:
    """The element at `index` of numbers that are stored in the code."""

    values: tuple[float, ...]
    index: Symbol


Definition: TypeAlias = Basic | Loop | Entry
Definitions = dict[Symbol, Definition]


@dataclass(frozen=True)
class Routine:
    """A function of named inputs. The expressions' other symbols are Dummies, which `definitions` gives."""

    inputs: tuple[str, ...]
    value: Expr
    definitions: Mapping[Symbol, Definition] = field(default_factory=dict)


def call(name: str, *args: Any) -> Expr:
    """A function known to the languages by its name, which SymPy leaves alone."""
    return sympy.Function(name, real=True)(*args)


def compare(left: Any, relation: str, right: Any) -> Basic:
    """A comparison that SymPy does not try to decide."""
    return sympy.Rel(left, right, relation, evaluate=False)


def local(name: str, nonnegative: bool = False) -> Dummy:
    return Dummy(name, real=True, nonnegative=nonnegative or None)


def define(definitions: Definitions, name: str, value: Any) -> Expr:
    """A variable for the value, which SymPy then cannot rearrange with its surroundings."""
    if (value := sympy.S(value)).is_Atom:
        return value
    definitions[variable := local(name)] = value
    return variable


def total(final: Symbol, term: Expr) -> Carried:
    """The plain sum of a term over a loop."""
    return Carried(current := local(final.name), sympy.S.Zero, current + term, final)


def largest(final: Symbol, term: Expr, start: Expr) -> Carried:
    return Carried(current := local(final.name), start, call("Max", current, term), final)


def compensated_total(final: Symbol, term: Expr, definitions: Definitions) -> tuple[Carried, Carried]:
    """Kahan's sum, whose error is two roundings of the sum of the terms' sizes, however many they are."""
    current, carry = local(final.name), local("carry")
    added = define(definitions, "added", define(definitions, "term", term) - carry)
    raised = define(definitions, "raised", current + added)
    lost = define(definitions, "gain", raised - current) - added
    return Carried(current, sympy.S.Zero, raised, final), Carried(carry, sympy.S.Zero, lost, local("carry"))
