"""Derivatives of a graph in one of its variables."""

from marginalize.precise.arithmetic.numbers import HALF, MINUS_ONE, ONE, ZERO, Number, may_be_zero, sign
from marginalize.precise.bounds.enclosures import ANYTHING, Enclosure, Singular, rectangle
from marginalize.precise.functions import TABLE
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.vertices import External, Node, Value


class NoSlope(Exception):
    """The table of functions does not give this derivative."""


def slope(g: Graph, node: Node, axis: int) -> Value:
    if not node.axes >> axis & 1:
        return ZERO
    if node.op == "affine":
        return node.data[1]
    if node.op == "sum":
        return g.combine([(k, slope(g, term, axis)) for k, term in node.terms()])
    if node.op == "product":
        return g.add(
            *(
                g.product(slope(g, f, axis), *(other for other in node.args if other is not f))
                for f in node.args
            )
        )
    x = node.args[0]
    if node.op == "power":
        return g.product(node.data[0], g.power(x, g.numbers.add(node.data[0], MINUS_ONE)), slope(g, x, axis))
    if node.op == "log" and x.op == "sum":
        return log_slope(g, x, axis)
    if node.op == "log_factorial":
        return g.product(g.add(g.function("log", g.add(x, HALF)), digamma_rest(g, x)), slope(g, x, axis))
    if node.external and node.external.slope:
        return g.product(node.external.slope(x), slope(g, x, axis))
    if node.op not in TABLE:
        raise NoSlope
    if own := TABLE[node.op].slope:
        return g.product(own(g, x), slope(g, x, axis))
    return g.product(node, log_slope(g, node, axis))


def log_slope(g: Graph, node: Node, axis: int) -> Value:
    """The slope over the value, with no quotient of two steep functions."""
    if not node.axes >> axis & 1:
        return ZERO
    if node.op == "product":
        return g.add(*(log_slope(g, factor, axis) for factor in node.args))
    if node.op == "power":
        return g.scale(node.data[0], log_slope(g, node.args[0], axis))
    if node.op == "sum" and [term.op for term in node.args] == ["exp"] and not may_be_zero(node.data[0]):
        # c + k exp(u), as in a negative binomial density. As a quotient, its slope has loose bounds.
        u, odds = node.args[0].args[0], g.numbers.divide(node.data[1], node.data[0])
        if not may_be_zero(odds) and sign(odds) > 0:
            return g.product(g.function("expit", g.add(u, g.function("log", odds))), slope(g, u, axis))
    if node.op in ("affine", "sum", "softplus", "log", "log_Phi"):
        return g.product(slope(g, node, axis), g.power(node, MINUS_ONE))
    if node.op not in TABLE or not (own := TABLE[node.op].log_slope):
        raise NoSlope
    return g.product(own(g, node.args[0]), slope(g, node.args[0], axis))


def digamma_rest(g: Graph, x: Value) -> Value:
    """The slope of log x!, less log(x + 1/2).

    That is the error of the midpoint rule for 1/(x + t) over t > 1/2. With w = Re x + 1/2, the j-th interval
    adds at most (w + j)**-3/12, counting from 0.
    """

    def bound(z: Enclosure) -> Enclosure:
        if not z.low > -0.49:
            if z.angle:
                raise Singular
            return ANYTHING
        w = min(z.low, 1e50) + 0.5
        size = (1 / w + 0.5) / (11.99 * w * w)
        return rectangle(-size, size, z.imag and size)

    def value(y: Number) -> Value:
        whole = g.function("polygamma", ZERO, g.add(y, ONE))
        return g.subtract(whole, g.function("log", g.add(y, HALF)))

    return g.external(External(value, bound, 3000), x)
