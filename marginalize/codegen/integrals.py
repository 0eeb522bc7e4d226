"""An expectation over one normal effect, as a sum in generated code."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import sympy
from sympy import Expr, Rational, Symbol, Tuple
from sympy.core.relational import Relational

from marginalize.codegen.printing.program import Select, call, local, tanh_sinh, trapezoid
from marginalize.errors import AccuracyError
from marginalize.fast import stable
from marginalize.fast.expressions.functions import sign_of
from marginalize.precise import Formula
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.nodes.expectation import Expectation

_MAX_TURNS = 3
_CONSTANT_DIGITS = 25


@dataclass(frozen=True)
class Integral:
    """The integral of `term` over a standard normal variable z, where `effect` = mean + sd*z."""

    value: Symbol  # stands for it in the formula
    term: Expr  # with the density
    z: Symbol
    effect: Tuple  # the effect's symbol, and its value
    kinks: tuple[Expr, ...]  # the values of z where the term is not analytic
    turns: tuple[Expr, ...]  # where a link turns from one tail to the other, sharply if the sd is large

    def total(
        self,
        window: tuple[Rational, Rational],
        count: int,
        split: bool,
        definitions: dict[Symbol, Expr],
        absolute: bool = False,
    ) -> Expr:
        """The sum over about `count` nodes: evenly spaced, or `split` at the kinks and turns."""
        term = call("Abs", self.term) if absolute else self.term
        low, high = window
        if not split or not (breaks := self.kinks + self.turns):
            return trapezoid(term, self.z, low, high, count, self.effect)
        ends: list[Expr] = []
        for place in breaks:
            end = _defined(call("Min", call("Max", place, low), high), definitions)
            for i, other in enumerate(ends):  # insertion sort
                ends[i], end = (_defined(call(pick, other, end), definitions) for pick in ("Min", "Max"))
            ends.append(end)
        each = max(count // (len(ends) + 1), 2)
        return sympy.Add(
            *(tanh_sinh(term, self.z, a, b, each, self.effect) for a, b in pairwise([low, *ends, high]))
        )


def _defined(value: Expr, definitions: dict[Symbol, Expr]) -> Symbol:
    definitions[name := local("end")] = value
    return name


def settled(expr: Expr) -> Expr:
    """The expression with a number for each part that holds expectations and no names."""
    if not expr.has(Expectation):
        return expr
    if isinstance(expr, Expr) and not expr.free_symbols:
        return Rational(str(Formula(expr).reference({}, _CONSTANT_DIGITS)))
    return expr.func(*map(settled, expr.args))


def extract(expr: Expr, found: dict[Expectation, Integral]) -> Expr:
    """The expression with a symbol for each expectation. These are added to `found`, inner ones first."""
    if not expr.has(Expectation):
        return expr
    if not isinstance(expr, Expectation):
        return expr.func(*(extract(arg, found) for arg in expr.args))
    if expr not in found:
        found[expr] = _integral(expr, found)
    return found[expr].value


def _integral(node: Expectation, found: dict[Expectation, Integral]) -> Integral:
    law, name = node.laws[0], node.effects[0].name
    nested = any(name in map(str, inner.free_symbols) for inner in node.integrand.atoms(Expectation))
    if nested or len(node.effects) > 1 or not isinstance(law, Normal):
        laws = ", ".join(type(law).__name__ for law in node.laws)
        count = "several effects" if nested or len(node.effects) > 1 else "another law"
        raise AccuracyError(
            f"generated code integrates over one normal effect only, but this quantity needs an integral "
            f"over {count} ({laws}): use evaluate, or write a table"
        )
    z, u = local("z"), local("u")
    integrand = extract(node.integrand, found)
    integrand = integrand.xreplace({own: u for own in integrand.free_symbols if str(own) == name})
    mean, sd = law.centre[0], stable(sympy.sqrt(law.matrix[0][0]))

    def places(arguments: Iterable[Expr]) -> dict[Expr, Expr]:
        """For each argument that is linear in the effect, the effect and the z at which it is zero."""
        linear = [
            (a, slope)
            for a in arguments
            if a.is_polynomial(u) and (slope := a.diff(u)) != 0 and not slope.has(u)
        ]
        return {
            sympy.expand(root := -a.xreplace({u: 0}) / slope): Select(
                sympy.Ne(slope * sd, 0), (root - mean) / sd, sympy.S.Zero
            )
            for a, slope in sorted(linear, key=sympy.default_sort_key)
        }

    kinks = places(_kink_arguments(integrand))
    smooth = places(
        arg for function in integrand.atoms(sympy.Function) for arg in function.args if isinstance(arg, Expr)
    )
    turns = [place for root, place in smooth.items() if root not in kinks]
    term = sympy.Mul(integrand, call("phi", z), evaluate=False)
    value = sympy.Dummy("integral", real=True, nonnegative=sign_of(integrand) > 0 or None)
    return Integral(
        value,
        term,
        z,
        Tuple(u, mean + sd * z),
        (*kinks.values(),),
        (*turns,) if len(turns) <= _MAX_TURNS else (),
    )


def _kink_arguments(integrand: Expr) -> Iterator[Expr]:
    """The expressions at whose zeros the integrand is not analytic."""
    for node in sympy.preorder_traversal(integrand):
        if isinstance(node, sympy.Abs | sympy.sign | sympy.Heaviside):
            yield node.args[0]
        elif isinstance(node, sympy.Max | sympy.Min):
            yield from (a - b for i, a in enumerate(node.args) for b in node.args[:i])
        elif isinstance(node, Relational):
            yield node.lhs - node.rhs
