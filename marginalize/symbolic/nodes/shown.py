"""Probabilities and integrals as the lines of an argument show them. Each stands for an expectation."""

from typing import Any

import sympy
from sympy import Basic, Expr, Heaviside, Mul, S, Symbol

from marginalize.symbolic.building import exponential
from marginalize.symbolic.functions import phi
from marginalize.symbolic.laws import Law
from marginalize.symbolic.nodes.binding import Node
from marginalize.symbolic.nodes.expectation import Expectation


class AtMost(sympy.Function):
    """1 where the first argument is at most the second, and else 0. The sides stay as they were written."""

    nargs = 2
    is_real = True


def events_of(node: Expectation) -> tuple[AtMost, ...]:
    """The events whose joint probability the expectation is, or none if it is no probability."""
    factors = Mul.make_args(node.integrand)
    return factors if all(isinstance(factor, AtMost) for factor in factors) else ()


class Integral(Node):
    """Integral(body, low, high, law), over the effect of a law whose density is positive between the ends."""

    @property
    def law(self) -> Law:
        return self.args[3]

    @property
    def limits(self) -> tuple[Expr, Expr]:
        return self.args[1:3]

    @property
    def bound_symbols(self) -> tuple[Symbol, ...]:
        return self.law.effects

    def as_expectation(self) -> Expr:
        (variable,), (low, high) = self.bound_symbols, self.limits
        ends = zip((variable - low, high - variable), self.limits, self.law.support, strict=True)
        inside = Mul(*(Heaviside(margin) for margin, end, own in ends if end != own))
        ratio = merged(self.body.rewrite(phi, sympy.exp) / S(self.law.pdf).rewrite(phi, sympy.exp))
        exponents = {
            own: exponential(sympy.expand(own.args[0]))
            for own in Mul.make_args(ratio)
            if own.func is sympy.exp
        }
        return Expectation(ratio.xreplace(exponents) * inside, self.law)


def merged(product: Expr) -> Expr:
    """The product with the powers of each base joined."""
    return sympy.powsimp(product, combine="exp")


def as_expectations(line: Basic) -> Any:
    """The line in the nodes that the back ends take."""
    line = line.replace(AtMost, lambda left, right: Heaviside(right - left, 1))
    return line.replace(lambda node: isinstance(node, Integral), Integral.as_expectation)
