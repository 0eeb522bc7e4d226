"""Each kind of bound holds the true value, which comes from mpmath's own complex functions."""

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import MPContext

pytest.importorskip("flint", reason="proofs need python-flint")

from marginalize.precise.proof import intervals, tails
from marginalize.precise.proof.balls import Effort, NoBound, arb, precision
from marginalize.precise.proof.boxes import Box
from marginalize.precise.proof.closed import Valuation
from marginalize.precise.proof.forms import steady
from marginalize.precise.proof.graph import Graph
from marginalize.precise.proof.integrand import Integrand
from marginalize.precise.proof.intervals import Interval
from marginalize.precise.proof.operations import ON_A_BOX, ON_A_TAIL, ON_AN_INTERVAL
from marginalize.symbolic.building import symbol
from marginalize.symbolic.expressions import to_expr

MP = MPContext()
MP.prec = 500
ELEMENTARY = ("exp", "expm1", "log", "log1p", "atan", "asin", "asinh", "sin", "cos", "gamma")


def cdf(z):
    return MP.erfc(-z / MP.sqrt(2)) / 2


def log_cdf(z):
    """On the branch that continues the real function."""
    return MP.log(cdf(z) * MP.exp(z * z / 2)) - z * z / 2 if z.real < 0 else MP.log1p(-cdf(-z))


TRUE = {
    **{name: getattr(MP, name) for name in ELEMENTARY},
    "expit": lambda z: 1 / (1 + MP.exp(-z)),
    "softplus": lambda z: z + MP.log1p(MP.exp(-z)) if z.real > 0 else MP.log1p(MP.exp(z)),
    "Phi": cdf,
    "log_Phi": log_cdf,
}
POWERS = (-3, -2, -1, -0.5, 0, 0.75, 2, 3, 8)
SHARES = (0, 0.37, 1)


def number(exact):
    if not exact.is_finite():
        return MP.inf if exact > 0 else MP.ninf
    return MP.mpf(tuple(map(int, exact.man_exp())))


def holds(interval, value):
    slack = abs(value) * MP.mpf(2) ** -400
    return number(interval.lo) - slack <= value <= number(interval.hi) + slack


def test_the_three_kinds_of_bound_cover_the_same_operations():
    assert set(ON_AN_INTERVAL) == set(ON_A_TAIL) == {*ON_A_BOX, "abs", "max", "step"}
    assert set(ON_A_BOX) == {*TRUE, "add", "mul", "power"}


@pytest.mark.parametrize("operation", [*TRUE, *POWERS, "mul"])
def test_intervals_and_boxes_hold_the_image(operation):
    other = MP.mpc(-0.75, 0.5)
    if operation == "mul":
        name, true, operands = "mul", lambda z: z * other, [(-0.75, 2, 0.5)]
    elif operation in POWERS:
        name, true, operands = "power", lambda z: z**operation, [(operation, operation, 0)]
    else:
        name, true, operands = operation, TRUE[operation], []
    checked = 0
    with precision(64):
        extra = [Box(Interval(arb(lo), arb(hi)), arb(height)) for lo, hi, height in operands]
        for lo in (-30, -4, -1.5, -0.625, -0.01, 0, 1e-9, 0.25, 1.25, 9):
            for width, height in ((0, 0), (0.02, 0.01), (0.5, 0.3), (3, 0.9), (0.1, 1.6), (40, 3), (1, 7)):
                box = Box(Interval(arb(lo), arb(lo) + width), arb(height))
                points = [lo + MP.mpf(width) * share for share in SHARES]
                try:
                    span = ON_AN_INTERVAL[name](box.real, *(own.real for own in extra))
                    assert all(holds(span, true(x).real) for x in points), (lo, width)
                    image = ON_A_BOX[name](box, *extra)
                except NoBound:
                    continue
                for value in (true(MP.mpc(x, height * share)) for x in points for share in (0.6, 1)):
                    assert holds(image.real, value.real), (lo, width, height)
                    assert holds(Interval(-image.height, image.height), value.imag), (lo, width, height)
                checked += 1
    assert checked >= 8


@pytest.mark.parametrize(
    ("name", "lo", "hi", "height"),
    [
        ("expit", -1, 1, 3.2),
        ("softplus", -1, 1, 3.2),
        ("atan", -1, 1, 1),
        ("asinh", 0, 1, 2),
        ("asin", 0, 1, 0.1),
        ("log", -1, 1, 0.1),
        ("log1p", -1, 1, 0.1),
        ("gamma", -1.5, -0.5, 0.1),
    ],
)
def test_a_box_around_a_singularity_has_no_bound(name, lo, hi, height):
    with precision(64), pytest.raises(NoBound):
        ON_A_BOX[name](Box(Interval(arb(lo), arb(hi)), arb(height)))


LINES = st.builds(
    "({} + {}*t)".format, st.sampled_from([-9, -0.5, 0, 3]), st.sampled_from([-2, -0.25, 0.5, 1])
)
SHAPES = (
    *("exp(-{}**2)", "expit({})", "Phi(atan({}) - t)", "log(1 + {}**2)", "log(1 + exp({}))", "Abs({})**1.5"),
    *("Max({}, 1)", "(1 + {}**2)**(-1/3)", "asinh({})", "cos({})", "(1 - exp(-Abs({})))", "sign({})"),
    *("exp(-Abs({})**(1/3))", "(1/t - {})", "exp(atan({})*t)"),
)
FUNCTIONS = st.recursive(
    LINES,
    lambda inner: st.one_of(
        st.builds(str.format, st.sampled_from(SHAPES), inner),
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    ),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(FUNCTIONS, st.sampled_from([-32, -4, 4, 32]))
def test_a_growth_bound_holds_along_the_tail(text, edge):
    t, expr, effort = symbol("t"), to_expr(text), Effort(1e6)
    with precision(64):
        graph, constants = Graph(steady(expr), t), Valuation({}, {}, 64, effort)
        f = Integrand(graph, {leaf: constants.ball(own) for leaf, own in graph.constants.items()}, effort)
        try:
            growth = f.growth(arb(edge))
        except NoBound:
            return
        bounds = []
        for distance in (abs(edge), 1.5 * abs(edge), 10 * abs(edge)):
            x = Interval(arb(distance), arb(distance))
            order = Interval(growth.order, growth.order)
            scale = intervals.exp(growth.power * intervals.log(x) + growth.rate * intervals.power(x, order))
            bounds.append((distance if edge > 0 else -distance, growth.factor * scale, growth.values()))
    true = sympy.lambdify(t, expr, [{**TRUE, "sign": MP.sign, "mpf": MP.mpf, "sqrt": MP.sqrt}, "mpmath"])
    for place, *spans in bounds:
        value = MP.mpf(true(MP.mpf(place)))
        # mpmath's own subtraction is only good to an absolute 2**-500 or so.
        assert abs(value) < 1e-100 or all(holds(span, value) for span in spans), place


@pytest.mark.parametrize(
    ("power", "rate", "order"), [(-1.5, 0, 0), (0, -0.5, 2), (9, -0.25, 1), (-3, -1e-3, 1), (2, -1, 0.5)]
)
def test_the_mass_of_a_tail_is_covered(power, rate, order):
    with precision(64):
        exact = [Interval(arb(x), arb(x)) for x in (-3, power, rate)]
        mass = number(tails.Growth(arb(4), *exact, arb(order)).mass())
    shape = (power + 1) / MP.mpf(order or 1)
    if rate:
        true = 3 * MP.gammainc(shape, -rate * MP.mpf(4) ** order) / (order * MP.mpf(-rate) ** shape)
    else:
        true = 3 * MP.mpf(4) ** shape / -shape
    assert true <= mass < 50 * true
