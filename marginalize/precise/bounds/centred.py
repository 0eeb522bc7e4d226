"""A tighter bound on a product of steep factors whose slopes cancel, as they do at a narrow or distant peak.

Enclosing the factors one by one overestimates the logarithm by slope * width. The mean value theorem,
log H(c + z) = log H(c) + z G(somewhere between) with G = H'/H, overestimates it by curvature * width**2.
"""

from collections.abc import Sequence
from math import inf

from marginalize.precise.arithmetic.doubles import PAD, up
from marginalize.precise.bounds.enclosures import Enclosure, Singular, rectangle
from marginalize.precise.bounds.regions import Bounds
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.derivatives import NoSlope, log_slope
from marginalize.precise.graph.vertices import Node, Value, unscaled


class Centred:
    """H is the product of the factors that can be steep. In several variables, each adds its own term."""

    def __init__(self, g: Graph, root: Node, axes: Sequence[int]) -> None:
        product = unscaled(root)
        steep, slopes = [], []
        rest: list[Value] = [] if product is root else [root.data[1]]
        for factor in product.args if product.op == "product" else [product]:
            try:
                if factor.op not in ("exp", "expit", "Phi", "power"):
                    raise NoSlope
                slopes.append({axis: log_slope(g, factor, axis) for axis in axes})
                steep.append(factor)
            except NoSlope:
                rest.append(factor)
        self.steep, self.rest = (Bounds(g.node(g.product(*factors))) for factors in (steep, rest))
        self.slopes = {axis: Bounds(g.node(g.add(*(own[axis] for own in slopes)))) for axis in axes}
        self.cost = sum(part.cost for part in (self.steep, self.rest, *self.slopes.values()))

    def ceiling(self, region: dict[int, Enclosure]) -> float:
        """A bound on log|root| over a region where it is analytic."""
        centres, rises = {}, []
        try:
            rest = self.rest.real(region)[-1]
            for axis, side in region.items():
                centre, reach = (side.low + side.high) / 2, (side.high - side.low) / 2
                centres[axis], slope = rectangle(centre, centre), self.slopes[axis].real(region)[-1]
                rises += [max(slope.high, -slope.low) * (reach + PAD * abs(centre)), slope.imag * side.imag]
        except Singular:
            return inf
        bound = up(self.steep.real(centres)[-1].ceiling, *rises, rest.ceiling)
        return bound if sum(rises) < 1e15 and abs(bound) < 1e15 else inf
