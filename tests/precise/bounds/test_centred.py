"""The centred form bounds a product of steep factors, on and off the real line, and closely."""

import random
from fractions import Fraction

import mpmath
import pytest

from marginalize.precise.arithmetic.on_mpmath import OnMpmath
from marginalize.precise.bounds.centred import Centred
from marginalize.precise.bounds.enclosures import rectangle
from marginalize.precise.graph.builder import Graph
from marginalize.precise.graph.quotients import with_rising_factorials


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_in_two_variables(seed):
    g, rng = Graph(OnMpmath(80)), random.Random(seed)
    b, u = g.variable(0), g.variable(1)
    size, odds = g.function("exp", g.add(b, u)), g.function("exp", g.subtract(b, u))
    ways = g.subtract(*(g.function("log_factorial", g.add(size, Fraction(k))) for k in (30, 0)))
    exponent = g.add(ways, g.scale(Fraction(-1), g.function("log_factorial", odds)), g.scale(Fraction(9), b))
    root = g.product(g.function("exp", exponent), g.power(g.add(Fraction(3), odds), Fraction(-40)))
    centred = Centred(g, g.node(with_rising_factorials(g, root)), [0, 1])

    def log_size(b, u):
        size, odds = mpmath.exp(b + u), mpmath.exp(b - u)
        ways = mpmath.loggamma(size + 31) - mpmath.loggamma(size + 1)
        return mpmath.re(ways - mpmath.loggamma(odds + 1) + 9 * b - 40 * mpmath.log(3 + odds))

    x, y, reach, height = rng.uniform(-3, 3), rng.uniform(-1, 1), 0.01, rng.choice([0, 0.01])
    bound = centred.ceiling({0: rectangle(x - reach, x + reach, height), 1: rectangle(y - reach, y + reach)})
    ends = (-reach, reach)
    most = max(log_size(mpmath.mpc(x + i, height), y + j) for i in ends for j in ends)
    assert most <= bound < most + 0.3
