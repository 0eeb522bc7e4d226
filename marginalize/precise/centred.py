"""A tighter bound on a product of steep factors whose slopes cancel, as they do at a narrow or distant peak.

Enclosing the factors one by one overestimates the logarithm by slope * width. The mean value theorem,
log H(c + z) = log H(c) + z G(somewhere between) with G = H'/H, overestimates it by curvature * width**2.
"""

from math import inf

from marginalize.precise.bounds import Bounds
from marginalize.precise.constants import MINUS_ONE
from marginalize.precise.enclosures import Enclosure, Singular, rectangle
from marginalize.precise.graph import Graph, Node, Value, unscaled


class _NoSlope(Exception):
    """The derivative is not one of those that are worth having."""


def _slope(g: Graph, node: Node) -> Value:
    if node.op == "affine":
        return node.data[1]
    if node.op == "sum":
        return g.combine([(k, _slope(g, term)) for k, term in node.terms()])
    if node.op == "softplus":
        return g.product(g.function("expit", node.args[0]), _slope(g, node.args[0]))
    if node.op == "log_Phi":
        return g.product(g.function("hazard", node.args[0]), _slope(g, node.args[0]))
    if node.op == "log":
        return _log_slope(g, node.args[0])
    return g.product(node, _log_slope(g, node))


def _log_slope(g: Graph, node: Node) -> Value:
    if node.op in ("affine", "sum", "softplus", "log", "log_Phi"):
        return g.product(_slope(g, node), g.power(node, MINUS_ONE))
    if node.op == "product":
        return g.add(*(_log_slope(g, factor) for factor in node.args))
    if node.op not in ("power", "exp", "expit", "Phi"):
        raise _NoSlope
    (x,) = node.args
    if node.op == "power":
        return g.scale(node.data[0], _log_slope(g, x))
    if node.op == "exp":
        return _slope(g, x)
    rate = g.function("hazard", x) if node.op == "Phi" else g.function("expit", g.scale(MINUS_ONE, x))
    return g.product(rate, _slope(g, x))


class Centred:
    """For a function of one variable: H is the product of the factors that can be steep."""

    def __init__(self, g: Graph, root: Node) -> None:
        product = unscaled(root)
        steep, slopes = [], []
        rest: list[Value] = [] if product is root else [root.data[1]]
        for factor in product.args if product.op == "product" else [product]:
            try:
                if factor.op not in ("exp", "expit", "Phi", "power"):
                    raise _NoSlope
                slopes.append(_log_slope(g, factor))
                steep.append(factor)
            except _NoSlope:
                rest.append(factor)
        self.axis = root.axis
        self.steep, self.slope, self.rest = (
            Bounds(g.node(value)) for value in (g.product(*steep), g.add(*slopes), g.product(*rest))
        )
        self.cost = self.steep.cost + self.slope.cost + self.rest.cost

    def ceiling(self, region: Enclosure) -> float:
        """A bound on log|root| over a region where it is analytic."""
        centre, reach = (region.low + region.high) / 2, (region.high - region.low) / 2
        try:
            slope, rest = (part.real({self.axis: region})[-1] for part in (self.slope, self.rest))
        except Singular:
            return inf
        rise = max(slope.high, -slope.low) * (reach + 1e-15 * abs(centre)) + slope.imag * region.imag
        bound = self.steep.real({self.axis: rectangle(centre, centre)})[-1].ceiling + rise + rest.ceiling
        return bound if abs(rise) < 1e15 and abs(bound) < 1e15 else inf
