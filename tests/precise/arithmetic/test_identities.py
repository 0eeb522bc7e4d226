"""Algebra finds exact zeros, and never takes a tiny number for one."""

from fractions import Fraction

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marginalize.errors import MarginalizeError
from marginalize.precise.arithmetic.balls import Ball, Imprecise
from marginalize.precise.arithmetic.identities import rational_value
from marginalize.precise.arithmetic.on_mpmath import OnMpmath
from marginalize.precise.graph.builder import Graph

n = OnMpmath(80)
mp = mpmath.MPContext()
mp.dps = 100
F, PI = Fraction, n.named("pi")
ROOT = n.power(F(2), F(1, 2))
SUM = n.add(n.function("log", F(3)), -PI)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (n.times(ROOT, ROOT), F(2)),
        (n.times(ROOT, n.divide(SUM, ROOT)), SUM),
        (n.times(SUM, n.divide(F(5), SUM)), F(5)),
        (n.power(F(5, 2), F(5, 2)), n.times(F(25, 8), n.power(F(10), F(1, 2)))),
        (n.times(n.power(PI, ROOT), n.power(PI, -ROOT)), F(1)),
        (n.function("exp", n.function("log", -SUM)), -SUM),
        (n.power(n.power(SUM, F(2)), F(1, 2)), -SUM),
        (n.function("cos", n.times(F(3, 2), PI)), F(0)),
    ],
)
def test_equal_numbers_cancel_exactly(left, right):
    assert n.add(left, -right) == 0


def test_balls_with_the_same_digits_may_differ():
    g = Graph(n)
    a, b = (n.function("atan", n.add(ROOT, F(k, 10**200))) for k in (1, 2))
    assert (a.m, a.e, a.r) == (b.m, b.e, b.r)
    assert isinstance(n.add(a, -b), Ball)
    assert g.add(a, g.variable(0)) is not g.add(b, g.variable(0))


LEAVES = st.sampled_from([F(2), F(-2), F(1, 2), F(4), F(-1), F(6)])
TREES = st.recursive(
    LEAVES,
    lambda parts: (
        st.tuples(st.sampled_from(["add", "times", "divide"]), parts, parts)
        | st.tuples(st.just("power"), parts, st.sampled_from([F(2), F(-1), F(1, 2), F(-3, 2), F(1, 3)]))
        | st.tuples(st.sampled_from(["exp", "log"]), parts)
    ),
    max_leaves=5,
)


def computed(tree):
    if isinstance(tree, Fraction):
        return tree
    name, *args = tree
    return n.function(name, computed(*args)) if len(args) == 1 else getattr(n, name)(*map(computed, args))


def true(tree):
    if isinstance(tree, Fraction):
        return mp.convert(tree)
    name = {"add": "fadd", "times": "fmul", "divide": "fdiv"}.get(tree[0], tree[0])
    return getattr(mp, name)(*map(true, tree[1:]))


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(TREES)
def test_a_fraction_that_algebra_finds_is_the_value(tree):
    try:
        value = computed(tree)
    except (MarginalizeError, Imprecise):
        return
    exact = rational_value(value) if isinstance(value, Ball) else value
    assert exact is None or abs(true(tree) - mp.convert(exact)) <= 1e-80 * (1 + abs(exact))
