"""The quick proof for a normal effect and an integrand that is analytic in a strip."""

import math
import operator
from collections.abc import Iterator
from itertools import accumulate, repeat

from marginalize.precise.proof.balls import HALF, INFINITY, ONE, ZERO, Ball, NoBound, arb, two_to
from marginalize.precise.proof.boxes import Box
from marginalize.precise.proof.integrand import Integrand
from marginalize.precise.proof.intervals import Interval
from marginalize.precise.proof.tails import Growth

# Half-widths to try, in the predictor's units: inside expit's poles at pi, inside pi/2 where exp(-exp(x))
# starts to grow, and inside atan's branch points at 1.
_STRIPS = (3.05, 1.56, 0.97)
_SPARE = 5.0  # in powers of e: room for the constants of the bound, and for a poor guess of the value


def by_trapezoid(f: Integrand, bits: int) -> Ball | None:
    """A ball around E f(Z) for standard normal Z, or None where this rule would be slow or too coarse.

    Let g = f phi be analytic on the box |x| <= L, |y| <= d, with |f| <= M there, L = (n + 1/2) h and
    d <= 2 pi/h. By the residue theorem, h times the sum of g(kh) over |k| <= n differs from the integral
    over [-L, L] by the integrals of g(z)/(exp(-2 pi i z/h) - 1) along the upper half of the box's edge and
    of its mirror image below. The top and bottom add at most 2 M exp(d**2/2)/(exp(2 pi d/h) - 1). On the
    sides the kernel is 1/(exp(2 pi |y|/h) + 1), so they add at most 4 M phi(L) h/pi. The tails come on top.
    """
    if f.graph.has_switch:
        return None
    guess = sum(map(abs, f.at([-ONE, HALF, ONE], {}, {})), ZERO).mid() / 8
    if not (guess.is_finite() and guess > ZERO):
        return None
    plan = _plan(f, bits, float(guess.log()))
    if not plan:
        return None
    h, n, d, largest = plan
    edge, peak = (n + HALF) * h, (2 * arb.pi()).rsqrt()
    allowed, at_edge = guess * two_to(-bits), peak * (-edge * edge * HALF).exp()
    try:
        # A bounded integrand, such as a probability, is spared the slower bounds on its growth.
        error = 2 * _bound(f) * at_edge / edge
        if not 2 * error < allowed:
            density = Growth(edge, Interval.of(peak), rate=Interval(-HALF, -HALF), order=arb(2))
            error = sum((f.growth(side) * density).mass() for side in (-edge, edge))
    except NoBound:
        return None
    error += 2 * largest * (d * d * HALF).exp() / (2 * arb.pi() * d / h).expm1()
    error += 4 * largest * at_edge * h / arb.pi()
    if not error < allowed:
        return None
    values = f.on_grid(h, n)
    pairs = map(operator.add, values[n + 1 :], values[n - 1 :: -1])
    total = values[n] + sum(map(operator.mul, _gaussians(h, n), pairs))
    return total * h * peak + arb(0, error.upper())


def _bound(f: Integrand) -> Ball:
    """A bound on |f| over the whole line; infinite if none is found."""
    try:
        return f.survey(Interval(-INFINITY, INFINITY)).ranges[f.graph.root].largest
    except NoBound:
        return INFINITY


def _plan(f: Integrand, bits: int, log_guess: float) -> tuple[Ball, int, Ball, Ball] | None:
    """The step, the nodes on each side, the strip's half-width, and the bound on the box."""
    depth = bits * math.log(2) + _SPARE
    reach = math.sqrt(2 * (depth + 3 * _SPARE))
    slope = max((abs(float(f.constants[node])) for node in f.graph.slopes), default=1.0)
    if not slope < bits:
        return None
    for strip in _STRIPS:
        d = min(strip / max(slope, 1e-300), math.sqrt(depth))
        for _ in range(2):  # a large integrand moves the ends out, where it may be larger still
            try:
                largest = f.largest(Box(Interval(arb(-reach - 1), arb(reach + 1)), arb(d)), {}, {})
            except NoBound:
                break
            needed = depth + max(float(largest.log()) - log_guess, 0)
            if not needed < 2 * depth:
                break
            if reach < math.sqrt(2 * needed):
                reach = math.sqrt(2 * needed) + 1
                continue
            h = float(f"{2 * math.pi * d / (needed + d * d / 2):.3e}")
            n = math.ceil(reach / h)
            # Beyond this many nodes, which grows as panels' own count does, panels are the quicker.
            if n > bits**1.5 or (n + 0.5) * h > reach + 0.99 or d * h > 6:
                return None
            return arb(h), n, arb(d), largest
    return None


def _gaussians(h: Ball, n: int) -> Iterator[Ball]:
    """exp(-(kh)**2/2) for k from 1 to n, by two products each."""
    ratio = (-h * h * HALF).exp()
    return accumulate(accumulate(repeat(ratio * ratio, n - 1), operator.mul, initial=ratio), operator.mul)
