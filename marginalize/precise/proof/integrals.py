"""Expectations, Owen's T and the bivariate normal cdf as integrals of functions that can be bounded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr, Symbol, exp, pi, sqrt

from marginalize.precise.proof.balls import INFINITY, ONE, ZERO, Ball, Effort, NoProof
from marginalize.precise.proof.forms import line, steady
from marginalize.precise.proof.graph import Graph, Node
from marginalize.precise.proof.integrand import Integrand
from marginalize.precise.proof.panels import by_panels
from marginalize.precise.proof.trapezoid import by_trapezoid
from marginalize.symbolic.building import substitute
from marginalize.symbolic.functions import expit, phi
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.row_average import RowAverage


@dataclass(frozen=True)
class Integral:
    """The integral of `graph` from `low` to `high`. `beside_normal` is the graph without a weight phi(t).

    The integral `plus` is added. It must exist by itself, so a divergence cannot cancel between the two.
    """

    graph: Graph
    low: Ball = -INFINITY
    high: Ball = INFINITY
    beside_normal: Graph | None = None
    plus: "Integral | None" = None

    @cached_property
    def constants(self) -> set[Expr]:
        graphs = filter(None, (self.graph, self.beside_normal))
        own = {constant for graph in graphs for constant in graph.constants.values()}
        return own | self.plus.constants if self.plus else own

    def enclose(self, constant: Callable[[Expr], Ball], bits: int, effort: Effort) -> tuple[Ball, str]:
        """A ball around the value, and the rule that gave it."""

        def bound(graph: Graph) -> Integrand:
            numbers: Mapping[Node, Ball] = {leaf: constant(expr) for leaf, expr in graph.constants.items()}
            return Integrand(graph, numbers, effort)

        if self.beside_normal and (value := by_trapezoid(bound(self.beside_normal), bits)) is not None:
            return value, "trapezoid rule"
        value = by_panels(bound(self.graph), self.low, self.high, bits)
        if self.plus:
            value += self.plus.enclose(constant, bits, effort)[0]
        return value, "Gauss-Legendre panels"


def of_expectation(node: Expectation) -> Integral:
    """An integral over the whole line. A finite end of the support, often singular, becomes a tail."""
    paths, laws = node.laws[0].standard()
    if len(node.laws) > 1 or len(laws) > 1 or laws[0].pdf is None:
        raise NoProof("proofs cover expectations over one effect with a density, and this one needs more")
    (law,), t = laws, sympy.Dummy("t", real=True)
    effect = {law.effects[0].name: t}
    integrand, density = substitute(substitute(node.integrand, paths), effect), substitute(law.pdf, effect)
    integrand = integrand.replace(lambda e: isinstance(e, RowAverage) and e.has(t), RowAverage.written_out)
    low, high = law.support
    if low.is_infinite and high.is_infinite and len(roots := _singular_roots(integrand, t)) == 1:
        halves = (_on_the_line(integrand * density, t, *ends) for ends in ((low, *roots), (*roots, high)))
        below, above = (Graph(steady(half), t) for half in halves)
        return Integral(below, plus=Integral(above))
    if density == phi(t) and low.is_infinite and high.is_infinite:
        integrand = steady(integrand)
        return Integral(Graph(integrand * density, t), beside_normal=Graph(integrand, t))
    return Integral(Graph(steady(_on_the_line(integrand * density, t, low, high)), t))


def _singular_roots(expr: Expr, t: Symbol) -> set[Expr]:
    """Where a linear x vanishes in log|x|, or in a power of |x| that may be negative."""
    bases = [part.args[0] for part in expr.atoms(sympy.log)]
    bases += [part.base for part in expr.atoms(sympy.Pow) if not part.exp.is_positive]
    lines = [line(base.args[0], t) for base in bases if isinstance(base, sympy.Abs)]
    return {-found[0] / found[1] for found in lines if found and found[1] != 0}


def _on_the_line(expr: Expr, t: Symbol, low: Expr, high: Expr) -> Expr:
    """An integrand with the same integral over the whole line as `expr` has from `low` to `high`."""
    if low.is_infinite and high.is_infinite:
        return expr
    if low.is_infinite or high.is_infinite:
        offsets, jacobian = ({high: -exp(t)} if low.is_infinite else {low: exp(t)}), exp(t)
    else:
        width = high - low
        offsets, jacobian = {low: width * expit(t), high: -width * expit(-t)}, width * expit(t) * expit(-t)

    def moved(part: Expr) -> Expr:
        """A linear part is measured from the end where it vanishes, so that it does not cancel there."""
        if t not in part.free_symbols:
            return part
        if not isinstance(part, Expr) or not (found := line(part, t)):
            return part.func(*map(moved, part.args))
        at_end = {end: sympy.expand_mul(found[0] + found[1] * end) for end in offsets}
        end = min(offsets, key=lambda end: at_end[end] != 0)
        return at_end[end] + found[1] * offsets[end]

    return moved(expr) * jacobian


def of_owen_t(h: Expr, a: Expr) -> Integral:
    t = sympy.Dummy("t", real=True)
    square = sympy.Pow(a * t, 2, evaluate=False)
    weight = a * exp(-(h**2) / 2) / (2 * pi)
    return Integral(Graph(weight * exp(-((h * a * t) ** 2) / 2) / (1 + square), t), ZERO, ONE)


def of_bivariate_gain(h: Expr, k: Expr, rho: Expr) -> Integral:
    """Phi2(h, k, rho) - Phi2(h, k, -1), for |rho| < 1.

    The derivative of Phi2 in rho is the density at (h, k). In terms of x, where rho = (x**2 - 1)/(x**2 + 1),
    that is exp(-(1 + x**2)((h - k)**2 + (h + k)**2/x**2)/8)/(pi (1 + x**2)): positive, so nothing cancels.
    """
    t = sympy.Dummy("t", real=True)
    top = (1 + rho) / (1 - rho)
    square = top * exp(-2 * t)
    exponent = (h**2 + k**2) / 4 + (h - k) ** 2 * square / 8 + (h + k) ** 2 * exp(2 * t) / (8 * top)
    return Integral(Graph(sqrt(top) * exp(-t - exponent) / (pi * (1 + square)), t), ZERO)
