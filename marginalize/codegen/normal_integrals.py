"""An expectation over one normal effect, as a loop that also bounds its own error."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import sympy
from sympy import Basic, Expr, Float, Rational, S, Symbol

from marginalize.codegen.domains import Domain
from marginalize.codegen.fixed_bounds import Fixed, fixed_bound
from marginalize.codegen.quadrature_nodes import tanh_sinh
from marginalize.codegen.rounding import UNDERFLOW
from marginalize.codegen.routine import (
    Carried,
    Definitions,
    Loop,
    Select,
    call,
    compare,
    compensated_total,
    define,
    largest,
    local,
    total,
)
from marginalize.codegen.slopes import UNIT
from marginalize.errors import AccuracyError
from marginalize.symbolic.kinks import kinks_in, sides_of
from marginalize.symbolic.polynomials import depends, linear

LOWEST = sympy.Float("-1e300")  # the exponent of a term that is zero
SUM_ROUNDINGS = 4  # of a weight, of its product with a term, and two of a compensated sum
_WEIGHT_ROUNDINGS = 12  # of a tanh-sinh weight
_MAX_TURNS = 3
_STEP_BITS = 6  # of the trapezoid rule's step, so that its nodes are exact


@dataclass(frozen=True)
class Rule:
    """How the integrals are summed: with about `count` nodes, where they matter from z = `low` to `high`."""

    low: Rational
    high: Rational
    count: int
    split: bool = False  # at the turns of a link too, and not only at kinks
    is_quick: bool = False  # with one bound on rounding for all the nodes, where there is one


@dataclass(frozen=True)
class Peak:
    """The largest `exponent` at the nodes z of an integral, by which its terms are scaled."""

    value: Symbol
    exponent: Expr
    z: Symbol


@dataclass(frozen=True)
class _Node:
    index: Symbol
    count: int
    place: Expr
    place_error: Expr
    weight: Expr
    position: Expr  # within its piece


@dataclass(frozen=True)
class Integral:
    """The integral of `term` over a standard normal variable z. Its symbols get their values from a rule."""

    value: Symbol
    error: Symbol
    z: Symbol
    z_error: Symbol
    term: Expr  # with the density
    term_error: Expr
    log_size: Expr  # of the term, unscaled
    reach: Rational  # of z: beyond it no term counts
    kinks: tuple[Expr, ...]  # the values of z where the term is not analytic
    turns: tuple[Expr, ...]  # where a link turns from one tail to the other, sharply if the sd is large
    peak: Peak | None = None
    effect: tuple[Symbol, Expr] | None = None  # its symbol in the term, and its value in z

    def quickly(self, rule: Rule, caution: Expr, domain: Domain, rtol: float) -> Definitions | None:
        """`summed`, for the trapezoid rule on terms of one sign, if rounding is small all over the domain."""
        if self.peak or not self.effect or self._ends(rule, {}):
            return None
        (u, path), node = self.effect, _node(rule, [], {})
        first, last = (node.place.xreplace({node.index: k}) for k in (0, node.count - 1))
        known: dict[Basic, Fixed] = {self.z: Fixed(float(first), float(last))}
        if not (of_effect := fixed_bound(path, domain, known)):
            return None
        bound = fixed_bound(self.term, domain, {**known, u: of_effect})
        # Both the sum and the change are rounded.
        if not (bound and bound.sign) or (relative := 2 * (bound.relative + node.count)) * UNIT > rtol / 20:
            return None
        definitions: Definitions = {self.z: node.place, (z0 := local("z")): first}
        at_first = self.term.xreplace({self.z: z0, u: define(definitions, "u", path.xreplace({self.z: z0}))})
        term = define(definitions, "f", self.term)
        # The sums over even and odd nodes change places at each pass.
        this, other, end, even, odd, at_last = map(local, ("a", "b", "f", "half", "half", "last"))
        carried = (
            Carried(other, S.Zero, this, even),
            Carried(this, S.Zero, other + term, odd),
            Carried(end, S.Zero, term, at_last),
        )
        definitions.update(Loop(node.index, node.count, carried).results)
        definitions[self.value] = node.weight * define(definitions, "total", even + odd)
        change = node.weight * call("Abs", even - odd) + call("Abs", at_first) + call("Abs", at_last)
        floor = Float(2 * node.count * bound.absolute * float(node.weight)) + UNDERFLOW
        rounding = math.ceil(relative) * call("Abs", self.value) + floor
        definitions[self.error] = rounding + caution * define(definitions, "change", change) / UNIT
        return definitions

    def summed(self, rule: Rule, caution: Expr) -> Definitions:
        """The definitions of its symbols. The error has the rule's own in it, `caution` times over.

        That is taken to be the change when every other node is left out, plus the terms at the two ends.
        """
        definitions: Definitions = {}
        ends = self._ends(rule, definitions)
        if self.peak:
            node = _node(rule, ends, definitions)
            definitions[self.peak.z] = node.place
            highest = largest(self.peak.value, self.peak.exponent, LOWEST)
            definitions.update(Loop(node.index, node.count, (highest,)).results)
        node = _node(rule, ends, definitions)
        definitions.update({self.z: node.place, self.z_error: node.place_error})
        weight, term = define(definitions, "weight", node.weight), define(definitions, "f", self.term)
        rounding, change, tails = map(local, ("rounding", "change", "tails"))
        roundings = SUM_ROUNDINGS + _WEIGHT_ROUNDINGS * bool(ends)
        sign = 1 - 2 * node.position + 4 * call("floor", node.position / 2)
        is_end = sympy.Or(compare(node.index, "==", 0), compare(node.index, "==", node.count - 1))
        carried = (
            *compensated_total(self.value, weight * term, definitions),
            *compensated_total(change, define(definitions, "sign", sign) * weight * term, definitions),
            total(
                rounding, weight * define(definitions, "e", self.term_error + roundings * call("Abs", term))
            ),
            total(tails, Select(is_end, call("Abs", term), 0)),
        )
        definitions.update(Loop(node.index, node.count, carried).results)
        definitions[self.error] = rounding + caution * (call("Abs", change) + tails) / UNIT
        return definitions

    def _ends(self, rule: Rule, definitions: Definitions) -> list[Expr]:
        """The ends of the pieces in order, or none for the trapezoid rule.

        Past a kink the terms may rise again from zero, so the pieces then cover the whole reach.
        """
        if not (breaks := self.kinks + self.turns * rule.split):
            return []
        low, high = (-self.reach, self.reach) if self.kinks else (rule.low, rule.high)
        ends: list[Expr] = [end for end in (rule.low, rule.high) if low < end < high]
        for place in breaks:
            end = define(definitions, "end", call("Min", call("Max", place, low), high))
            for i, other in enumerate(ends):  # insertion sort
                ends[i], end = (define(definitions, "end", call(pick, other, end)) for pick in ("Min", "Max"))
            ends.append(end)
        return [low, *ends, high]


def _node(rule: Rule, ends: list[Expr], definitions: Definitions) -> _Node:
    """The centre of a symmetric integrand is a node, or leaving out every other one would change nothing."""
    index = local("k")
    if not ends:
        # For a term analytic in a strip of half-width d, the error falls like exp(-2 pi d / step).
        step = (rule.high - rule.low) / rule.count
        scale = Rational(2) ** (_STEP_BITS - int(sympy.ceiling(sympy.log(step, 2).evalf())))
        step = sympy.floor(step * scale) / scale
        first, last = sympy.floor(rule.low / step), sympy.ceiling(rule.high / step)
        return _Node(index, int(last - first) + 1, step * (index + first), S.Zero, step, index)
    pieces = len(ends) - 1
    each = max(rule.count // pieces, 2) | 1
    piece = define(definitions, "piece", call("floor", (index + S.Half) / each))
    low, high = ends[-2:]
    for i in reversed(range(pieces - 1)):
        low, high = (Select(compare(piece, "==", i), *pair) for pair in ((ends[i], low), (ends[i + 1], high)))
    low, high = define(definitions, "low", low), define(definitions, "high", high)
    position = define(definitions, "i", index - each * piece)
    point = tanh_sinh(position, each, low, high, definitions)
    place = define(definitions, "z", point.place)
    return _Node(index, each * pieces, place, call("Abs", place) + 4 * point.offset, point.weight, position)


def breaks(integrand: Expr, effect: Symbol) -> tuple[list[tuple[Expr, Expr]], list[tuple[Expr, Expr]]]:
    """The kinks and the turns, each as the effect's value there and the slope that makes it one."""
    deciders = [own for kink in kinks_in(integrand) for own in _deciders(kink) if depends(own, [effect])]
    if any(linear(decider, [effect]) is None for decider in deciders):
        raise AccuracyError(
            "generated code needs the place of each kink or jump of the integrand, and one is not linear "
            "in the effect: use evaluate, or write a table"
        )
    arguments = (
        arg for part in integrand.atoms(sympy.Function) for arg in part.args if isinstance(arg, Expr)
    )
    kinks = _zeros(deciders, effect)
    turns = [turn for place, turn in _zeros(arguments, effect).items() if place not in kinks]
    return list(kinks.values()), turns if len(turns) <= _MAX_TURNS else []


def _deciders(kink: Basic) -> Iterator[Expr]:
    is_many = isinstance(kink, sympy.Max | sympy.Min)
    yield from (a - b for a, b in combinations(kink.args, 2)) if is_many else sides_of(kink)[:1]


def _zeros(arguments: Iterable[Expr], effect: Symbol) -> dict[Expr, tuple[Expr, Expr]]:
    forms = (linear(argument, [effect]) for argument in sorted(arguments, key=sympy.default_sort_key))
    zeros = ((-form.intercept / form.slope, form.slope) for form in forms if form and form.slope != 0)
    return {sympy.expand_mul(place): (place, slope) for place, slope in zeros}
