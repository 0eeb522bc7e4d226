"""A short way to the trapezoid rule, for one normal effect and a function that is analytic in a whole strip.

It is the theorem of `trapezoid` for g = f phi, where one enclosure of f stands in for the search. Let
|f| <= M for |x| <= L and |y| <= d <= 2 pi/h. As |phi(z)| = phi(x) exp(y**2/2), top and bottom add at most
2 M exp(d**2/2)/(exp(2 pi d/h) - 1), and the sides at most 4 M phi(L) h/pi. If M holds along the whole strip,
the tails add at most 2 M phi(L)/L, and if instead |f'| <= K there, at most 2 K phi(L)/L**2 more.
Otherwise they are bounded as any others are.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from math import inf, pi

from marginalize.precise.arithmetic import balls
from marginalize.precise.arithmetic.balls import LN2, Ball, Imprecise
from marginalize.precise.arithmetic.doubles import log_sum, up
from marginalize.precise.arithmetic.interface import Arithmetic, Block, Blocks
from marginalize.precise.arithmetic.numbers import HALF, TWO, Number, log_size
from marginalize.precise.bounds.enclosures import ANYTHING, Enclosure, Singular, constant, near, rectangle
from marginalize.precise.bounds.regions import Bounds
from marginalize.precise.effort import Effort, operation_cost
from marginalize.precise.functions import TABLE
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.derivatives import NoSlope, slope
from marginalize.precise.graph.vertices import Node, unscaled
from marginalize.precise.quadrature.layout import End
from marginalize.precise.quadrature.panels import Constants, EvenPanel
from marginalize.precise.quadrature.trapezoid import STRIPS

_MOST_NODES = 16.0  # for each factor e of accuracy; measured, as beyond it Gauss rules are the quicker
_SPARED_BITS = 4  # of the guard bits, which allow for the errors of many panels
_MOST_EXCESS = 0.6  # how far M may lie above the value, as a share of the digits wanted


def normal_mean(graph: Graph, integrand: Node, variance: Number, bits: int, effort: Effort) -> Number | None:
    """The mean over a centred normal variable; None where this way does not apply, or would be slow."""
    numbers, f, axis = graph.numbers, unscaled(integrand), integrand.axis
    bounds = Bounds(f)
    if any(node.external or node.op == "select" for node in bounds.nodes):
        return None
    sd = numbers.power(variance, HALF)
    unit = constant(sd).high

    def enclose(reach: float, height: float = 0.0) -> list[Enclosure]:
        effort.spend(bounds.cost, "bounding the integrand off the real line")
        return bounds.real({axis: rectangle(-reach * unit, reach * unit, height * unit)})

    size = bounds.real({axis: near(0.1)})[-1].ceiling - 1  # a guess, which the result then checks
    depth = (bits - _SPARED_BITS) * LN2
    if not abs(size) < 1e6 or (plan := _plan(bounds, enclose, unit, size, depth)) is None:
        return None
    height, reach, largest, is_bounded = plan
    needed = depth + max(largest - size, 0) + 1
    step = min(math.floor(2**20 * 2 * pi * height / (needed + height * height / 2)) / 2**20, 1)
    operations = bounds.operations(bits)
    if is_bounded:
        reach += step
    if not reach < step * _MOST_NODES * depth * len(bounds.nodes) / operations / 2 or height * step > 2 * pi:
        return None
    count = math.floor(reach / step)
    edge = count * step  # exact
    errors = [largest + height * height / 2 - 2 * pi * height / step + 0.8, largest - edge * edge / 2]
    working = bits + 6
    if numbers.shares_exponents:
        working += int((needed - depth + bounds.lost(enclose(edge), {})) / LN2) + 3
        if not working < numbers.bits + 32:
            return None
    if not is_bounded and (steepest := _steepest(graph, f)) < inf:
        errors.append(up(steepest, constant(sd).ceiling, -edge * edge / 2))
    elif not is_bounded:
        exponent = graph.scale(numbers.divide(-HALF, variance), graph.power(graph.variable(axis), TWO))
        root = graph.product(f, graph.function("exp", exponent))
        # The density's constant factor, which `root` lacks, is below 1/sd.
        start = Fraction(constant(sd).low * edge * 0.999)
        tails = (End(axis, None, side * start).log_tail(graph, root, 0.0, effort) for side in (1, -1))
        errors += [tail - constant(sd).floor for tail in tails]
    if not (error := log_sum(errors)) < size - depth + 2:
        return None
    effort.spend(0.8 * count * operation_cost(bits) * operations, "evaluating the integrand")
    panel = _NormalPanel(numbers, axis, count, Fraction(step), sd)
    try:
        total = panel.integral(f, Constants(numbers), {}, working)
    except Imprecise:
        return None
    total = balls.total([total, Ball(0, math.ceil(error / LN2 + 0.01), 1, 0)], numbers.bits)
    if total.magnitude - total.error_magnitude < bits - _SPARED_BITS - 3:
        return None
    return total if f is integrand else numbers.times(integrand.data[1], total)


class _NormalPanel(EvenPanel):
    """The nodes (k + 1/2) h sd on either side of zero, with the weights h phi((k + 1/2) h)."""

    def __init__(self, numbers: Arithmetic, axis: int, count: int, h: Fraction, sd: Number) -> None:
        self.count, self.h, self.height = count, numbers.ball(h), numbers.ball(numbers.root_tau_inverse)
        step = balls.times(self.h, numbers.ball(sd), numbers.bits)
        super().__init__(numbers, [axis], [range(-count, count)], [step])

    def _weighted(self, b: Blocks, values: Block) -> Ball:
        fall = -balls.times(self.h, self.h, self.bits)
        half = b.exp_of_parabola(Ball(fall.m, fall.e - 3, fall.r, fall.top), fall, fall, self.count)
        if half is None:
            raise Imprecise
        total = b.plain_sum(b.times(b.folded(values, self.count), half), (self.count,))
        return balls.times(total, balls.times(self.h, self.height, b.bits), b.bits)


def _steepest(graph: Graph, f: Node) -> float:
    """A bound on log|f'| along the real line."""
    try:
        return Bounds(graph.node(slope(graph, f, f.axis))).real({f.axis: ANYTHING})[-1].ceiling
    except NoSlope:
        return inf


def _plan(
    bounds: Bounds, enclose: Callable[[float, float], list[Enclosure]], unit: float, size: float, depth: float
) -> tuple[float, float, float, bool] | None:
    """d, a bound on L, log M, and whether M holds along the whole strip, in standard deviations."""
    most = size + _MOST_EXCESS * depth
    for height in _heights(bounds, unit, math.sqrt(2 * depth)):
        try:
            largest = enclose(inf, height)[-1].ceiling
        except Singular:
            continue
        if largest < inf:
            if largest < most:
                return height, math.sqrt(2 * (depth + max(largest - size, 0))), largest, True
            continue
        reach = math.sqrt(2 * (depth + 6)) + 0.5
        for _ in range(2):  # a large function moves the ends out, where it may be larger still
            if not (largest := enclose(reach, height)[-1].ceiling) < most:
                break
            if reach >= (wanted := math.sqrt(2 * (depth + max(largest - size, 0) + 1)) + 0.5):
                return height, reach, largest, False
            reach = wanted + 0.7
    return None


def _heights(bounds: Bounds, unit: float, tallest: float) -> Iterator[float]:
    """The half-widths to try, from the widest that its functions allow."""
    widest = min((TABLE[node.op].strip for node in bounds.nodes if node.op in TABLE), default=inf)
    rate = max(log_size(node.data[1]) for node in bounds.nodes if node.op == "affine")
    scale = math.exp(-max(min(rate, 100), -100)) / unit
    yield from sorted({min(strip * scale, tallest) for strip in STRIPS if strip <= widest}, reverse=True)[:2]
