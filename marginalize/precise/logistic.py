"""E[polynomial in expit(mu + sigma z) and z] for a standard normal z, by the trapezoid rule with residues.

Integration by parts turns each power of expit into E[expit(mu + sigma z) Q(z)] with a polynomial Q. The
poles of expit lie at x0 +- i y, with x0 = -mu/sigma and y = pi (2 k + 1)/sigma. With step h = 2 pi/D and x0
midway between two nodes, the trapezoid sum exceeds the integral by

    (4 pi/sigma) * sum over y < D of Im[Q phi](x0 + i y) / (1 + exp(D y)),

up to the integral along Im z = +-D, which is below 2 exp(-D**2/2) max|expit| E|Q(z + i D)|.
"""

import math
from fractions import Fraction
from typing import Any

from mpmath.libmp import MPZ
from mpmath.libmp.libelefun import cos_sin_fixed, exp_fixed, ln2_fixed, pi_fixed

from marginalize.precise import balls, series
from marginalize.precise.balls import LN2, Ball
from marginalize.precise.constants import (
    HALF,
    MINUS_ONE,
    ONE,
    ZERO,
    Arithmetic,
    Number,
    is_whole,
    is_zero,
    log_size,
    may_be_zero,
    sign,
)
from marginalize.precise.effort import Effort, operation_cost
from marginalize.precise.graph import Node, ordered, unscaled

Polynomial = dict[tuple[int, int], Number]  # by the powers of expit and of the variable
_HIGHEST_DEGREE = 12
_SIGMAS = (
    math.log(1e-3),
    math.log(60),
)  # outside these, parts cancel or poles crowd, and general rules do better
_LARGEST_MEAN = math.log(2000)
_GUARD = 40  # bits: recurrences of n < 2**12 steps lose 2 log2(n), and a little more


def logistic_mean(
    integrand: Node, variance: Number, numbers: Arithmetic, bits: int, effort: Effort
) -> Number | None:
    """The mean over a centred normal variable; None if the integrand is of another kind, or tiny."""
    links = [node for node in ordered(integrand) if node.op == "expit"]
    if not links or links[0].args[0].op != "affine":
        return None
    predictor, root = links[0].args[0], unscaled(integrand)
    mu, slope = predictor.data
    # p is the link or its complement, whichever is small, so that exact coefficients show how small.
    flipped = not may_be_zero(mu) and sign(mu) > 0
    if (polynomial := _polynomial(root, predictor, flipped, numbers)) is None:
        return None
    if flipped:
        mu, slope = -mu, -slope
    sd = numbers.power(variance, HALF)
    sigma = numbers.ball(numbers.times(slope, sd))
    if sigma.m < 0:
        sd, sigma = -sd, -sigma
    if not _SIGMAS[0] < log_size(sigma) < _SIGMAS[1] or log_size(mu) > _LARGEST_MEAN:
        return None
    factor = ONE if root is integrand else integrand.data[1]
    lowest = min((k for (k, _), c in polynomial.items() if not is_zero(c)), default=0)
    if log_size(mu) > 2 and (tilt := min(lowest, round(math.exp(log_size(mu) - 2 * log_size(sigma))))):
        # p**k = exp(k eta) (1 - p)**k, and the exponential moves the normal law to where the mass is.
        step = numbers.times(Fraction(tilt), numbers.times(slope, variance))
        rise = numbers.times(slope, step)
        exponent = numbers.times(Fraction(tilt), numbers.add(mu, numbers.times(HALF, rise)))
        factor = numbers.times(factor, numbers.function("exp", exponent))
        mu, polynomial = numbers.add(mu, rise), _tilted(polynomial, tilt, step, numbers)
    plain, weight = _by_parts(polynomial, sd, sigma, numbers)
    if not weight:
        return None
    extra = 10 + 3 * len(weight)
    for _ in range(2):
        working = bits + extra
        effort.spend(
            operation_cost(working) * working * (1 + math.exp(log_size(sigma)) / 8), "summing residues"
        )
        value = numbers.ball(numbers.add(plain, _mean(numbers.ball(mu), sigma, weight, working)))
        short = bits - (value.magnitude - value.error_magnitude)
        if short <= 0:
            return numbers.times(factor, value)
        if abs(value.m) <= 2 * value.r or extra + short > numbers.bits - bits:
            break
        extra += short + 4
    return None


def _times(a: Polynomial, b: Polynomial, numbers: Arithmetic) -> Polynomial:
    result: Polynomial = {}
    for (i, j), c in a.items():
        for (k, n), d in b.items():
            result[i + k, j + n] = numbers.add(result.get((i + k, j + n), ZERO), numbers.times(c, d))
    return result


def _tilted(polynomial: Polynomial, tilt: int, step: Number, numbers: Arithmetic) -> Polynomial:
    """With (1 - p)**tilt in place of a factor p**tilt, and the variable moved on by `step`."""
    moved: Polynomial = {}
    for (k, j), c in polynomial.items():
        for n in range(j + 1 if k >= tilt else 0):
            part = numbers.times(Fraction(math.comb(j, n)), numbers.power(step, Fraction(j - n)))
            moved[k - tilt, n] = numbers.add(moved.get((k - tilt, n), ZERO), numbers.times(c, part))
    return _times(moved, {(k, 0): Fraction((-1) ** k * math.comb(tilt, k)) for k in range(tilt + 1)}, numbers)


def _polynomial(root: Node, predictor: Node, flipped: bool, numbers: Arithmetic) -> Polynomial | None:
    known: dict[Node, Polynomial] = {}
    for node in ordered(root):
        result: Polynomial = {(0, 0): ONE}
        if node.op == "affine":
            result = {(0, 0): node.data[0], (0, 1): node.data[1]}
        elif node.op == "expit" and (
            (same := node.args[0] is predictor) or _are_opposite(node.args[0], predictor)
        ):
            result = {(0, 0): ONE, (1, 0): MINUS_ONE} if same == flipped else {(1, 0): ONE}
        elif node.op == "sum":
            result = {(0, 0): node.data[0]}
            for k, term in node.terms():
                for key, c in known[term].items():
                    result[key] = numbers.add(result.get(key, ZERO), numbers.times(k, c))
        elif node.op == "product" or (
            node.op == "power" and is_whole(node.data[0]) and 0 < node.data[0] <= _HIGHEST_DEGREE
        ):
            for factor in node.args * (int(node.data[0]) if node.data else 1):
                result = _times(result, known[factor], numbers)
        else:
            return None
        if max(map(sum, result)) > _HIGHEST_DEGREE:
            return None
        known[node] = result
    return known[root]


def _are_opposite(a: Node, b: Node) -> bool:
    """Inexact numbers count if they are mirror images up to the last rounding."""

    def opposite(x: Number, y: Number) -> bool:
        if isinstance(x, Ball) and isinstance(y, Ball):
            gap = balls.total([x, y], x.top.bit_length())
            return bool(abs(gap.m) <= gap.r and x.r << 60 < x.top)
        return isinstance(x, Fraction) and x == -y

    return a.op == "affine" and all(map(opposite, a.data, b.data))


def _by_parts(
    polynomial: Polynomial, sd: Number, sigma: Ball, numbers: Arithmetic
) -> tuple[Number, list[Ball]]:
    """The mean of the part without expit, and the coefficients of Q.

    With p = expit, p**(k + 1) = p**k - (p**k)'/k, and E[g'(eta) Q] = E[g (z Q - Q')]/sigma.
    """
    add, times = numbers.add, numbers.times
    rows: list[dict[int, Number]] = [{} for _ in range(max(max(k for k, _ in polynomial), 1) + 1)]
    for (k, j), c in polynomial.items():
        rows[k][j] = times(c, numbers.power(sd, Fraction(j))) if j else c
    for k in range(len(rows) - 2, 0, -1):
        rate = numbers.divide(Fraction(1, k), sigma)
        for j, c in rows[k + 1].items():
            step = times(c, rate)
            for power, change in (
                (j, c),
                (j + 1, -step),
                *([(j - 1, times(Fraction(j), step))] if j else []),
            ):
                rows[k][power] = add(rows[k].get(power, ZERO), change)
    plain: Number = ZERO
    for j, c in rows[0].items():
        plain = plain if j % 2 else add(plain, times(c, Fraction(math.prod(range(1, j, 2)))))
    return plain, [numbers.ball(rows[1].get(j, ZERO)) for j in range(max(rows[1], default=-1) + 1)]


def _mean(mu: Ball, sigma: Ball, weight: list[Ball], bits: int) -> Ball:
    """E[expit(mu + sigma z) Q(z)], within about 2**-bits of Q's largest coefficient."""
    degree, spread = len(weight) - 1, math.exp(log_size(sigma))
    reach = math.sqrt(2 * LN2 * bits)
    for _ in range(2):
        # |Q| <= (2 + |z|)**degree times its largest coefficient, at the last node and along Im z = D.
        growth = degree * math.log(2 * reach + 4)
        reach = math.sqrt(2 * (LN2 * bits + growth + 3))
    height = math.ceil(reach * 1024) / 1024
    while math.cos(spread * height) < -0.97:  # then |expit| < 4.2 along Im z = D
        height += 1 / 1024
    point = bits + _GUARD + int(growth / LN2)
    unit = max(c.magnitude for c in weight if c.top or c.r) if any(c.top or c.r for c in weight) else 0
    q = [balls.shifted(c.m, c.e - unit + point) for c in reversed(weight)]
    fixed = _Fixed(
        point, balls.shifted(mu.m, mu.e + point), balls.shifted(sigma.m, sigma.e + point), q, height
    )
    value = fixed.trapezoid(reach + 1) - fixed.residues()
    # The mean moves by at most E|Q| (1 + |z|) times an error in mu, sigma or a coefficient.
    moved = sum(balls.shifted(x.r, x.e + point) + 1 for x in (mu, sigma))
    moved += sum(balls.shifted(c.r, c.e - unit + point) + 1 for c in weight)
    return Ball(
        value, unit - point, (2 << (point - bits)) + moved * 2 * math.factorial(degree + 2), abs(value)
    )


class _Fixed:
    """The two sums, in integers that stand for multiples of 2**-point."""

    def __init__(self, point: int, mu: Any, sigma: Any, q: list[Any], height: float) -> None:
        self.point, self.sigma, self.q = point, sigma, q
        self.pi, self.ln2 = pi_fixed(point), ln2_fixed(point)
        self.height = MPZ(int(height * 1024)) << (point - 10)
        self.centre = (-mu << point) // sigma
        self.root_tau = MPZ(math.isqrt(int(2 * self.pi << point)))

    def exp(self, x: Any) -> Any:
        return exp_fixed(x, self.point, self.ln2) if x > -self.ln2 * self.point else MPZ(0)

    def trapezoid(self, reach: float) -> Any:
        """Node n is x0 + (n + 1/2) h. Weights and exponentials both follow by multiplication."""
        point, one = self.point, MPZ(1) << self.point
        h = (2 * self.pi << point) // self.height
        count = int(reach * 1024) * (one >> 10) // h + 1
        middle = int(-self.centre // h)
        z = self.centre + middle * h + (h >> 1)
        bend, peak = self.exp(-(h * h >> point)), self.exp(-(z * z >> point + 1))
        ratios = [self.exp(-(h * (2 * direction * z + h) >> point + 1)) for direction in (-1, 1)]
        sides = [series.progression(peak, ratio, bend, count, point) for ratio in ratios]
        weights, first = [*reversed(sides[0]), peak, *sides[1]], middle - int(count)
        if len(self.q) > 1:
            weights = [w * self._real_q(z + (i - count) * h) >> point for i, w in enumerate(weights)]
        # expit is 1/(1 + e) on the right of x0 and 1 - 1/(1 + e) on its left, with e = exp(-sigma |z - x0|).
        step, split = self.sigma * h >> point, min(max(-first, 0), len(weights))
        decay, total = self.exp(-step), sum(weights[:split])
        for direction, side, n in (
            (-1, weights[:split][::-1], -first - split),
            (1, weights[split:], first + split),
        ):
            e = self.exp(-(step * (2 * n + 1) >> 1)) if side else 0
            part = 0
            for w in side:
                part += (w << point) // (one + e) if e else w
                e = e * decay >> point
            total += direction * part
        return (total if len(self.q) > 1 else total * self.q[0] >> point) * h // self.root_tau

    def _real_q(self, z: Any) -> Any:
        value = self.q[0]
        for c in self.q[1:]:
            value = (value * z >> self.point) + c
        return value

    def residues(self) -> Any:
        point, x = self.point, self.centre
        gap = (self.pi << point) // self.sigma
        total, y = 0, gap
        while y < self.height:
            if size := self.exp((y * y - x * x - 2 * self.height * y) >> point + 1):
                real, imag = self.q[0], 0
                for c in self.q[1:]:
                    real, imag = ((real * x - imag * y) >> point) + c, (real * y + imag * x) >> point
                cos, sin = cos_sin_fixed(x * y >> point, point)
                total += (
                    size * (imag * cos - real * sin) // ((1 << point) + self.exp(-(self.height * y >> point)))
                )
            y += 2 * gap
        return 4 * gap * (total >> point) // self.root_tau
