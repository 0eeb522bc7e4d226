"""A tighter bound on a product of steep factors whose slopes cancel, as they do at a narrow or distant peak.

Enclosing the factors one by one overestimates the logarithm by slope * width. The mean value theorem,
log H(c + z) = log H(c) + z G(somewhere between) with G = H'/H, overestimates it by curvature * width**2.
"""

from math import inf

from marginalize.precise.arithmetic.doubles import PAD, up
from marginalize.precise.bounds.enclosures import Enclosure, Singular, rectangle
from marginalize.precise.bounds.regions import Bounds
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.derivatives import NoSlope, log_slope
from marginalize.precise.graph.vertices import Node, Value, unscaled


class Centred:
    """For a function of one variable: H is the product of the factors that can be steep."""

    def __init__(self, g: Graph, root: Node) -> None:
        product = unscaled(root)
        steep, slopes = [], []
        rest: list[Value] = [] if product is root else [root.data[1]]
        for factor in product.args if product.op == "product" else [product]:
            try:
                if factor.op not in ("exp", "expit", "Phi", "power"):
                    raise NoSlope
                slopes.append(log_slope(g, factor))
                steep.append(factor)
            except NoSlope:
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
        rise = max(slope.high, -slope.low) * (reach + PAD * abs(centre)) + slope.imag * region.imag
        bound = up(self.steep.real({self.axis: rectangle(centre, centre)})[-1].ceiling, rise, rest.ceiling)
        return bound if abs(rise) < 1e15 and abs(bound) < 1e15 else inf
