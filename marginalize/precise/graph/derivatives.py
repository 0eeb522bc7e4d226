"""Derivatives of a graph in one variable."""

from marginalize.precise.arithmetic.numbers import MINUS_ONE, ZERO, may_be_zero, sign
from marginalize.precise.functions import TABLE
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.vertices import Node, Value


class NoSlope(Exception):
    """The table of functions does not give this derivative."""


def slope(g: Graph, node: Node) -> Value:
    if node.op in ("constant", "affine"):
        return node.data[1] if node.axes else ZERO
    if node.op == "sum":
        return g.combine([(k, slope(g, term)) for k, term in node.terms()])
    if node.op == "product":
        return g.add(
            *(g.product(slope(g, f), *(other for other in node.args if other is not f)) for f in node.args)
        )
    x = node.args[0]
    if node.op == "power":
        return g.product(node.data[0], g.power(x, g.numbers.add(node.data[0], MINUS_ONE)), slope(g, x))
    if node.op not in TABLE:
        raise NoSlope
    if own := TABLE[node.op].slope:
        return g.product(own(g, x), slope(g, x))
    return g.product(node, log_slope(g, node))


def log_slope(g: Graph, node: Node) -> Value:
    """The slope over the value, with no quotient of two steep functions."""
    if node.op == "product":
        return g.add(*(log_slope(g, factor) for factor in node.args))
    if node.op == "power":
        return g.scale(node.data[0], log_slope(g, node.args[0]))
    if (
        node.op == "sum"
        and len(node.args) == 1
        and node.args[0].op == "exp"
        and not may_be_zero(node.data[0])
    ):
        # c + k exp(u), as in a negative binomial density. As a quotient, its slope has loose bounds.
        u, odds = node.args[0].args[0], g.numbers.divide(node.data[1], node.data[0])
        if not may_be_zero(odds) and sign(odds) > 0:
            return g.product(g.function("expit", g.add(u, g.function("log", odds))), slope(g, u))
    if node.op in ("affine", "sum", "softplus", "log", "log_Phi"):
        return g.product(slope(g, node), g.power(node, MINUS_ONE))
    if node.op not in TABLE or not (own := TABLE[node.op].log_slope):
        raise NoSlope
    return g.product(own(g, node.args[0]), slope(g, node.args[0]))
