"""Where the support is cut: the edges of functions' domains, crowded kinks, and the box of a sheared kink."""

from importlib.util import find_spec

import mpmath
import pytest

import marginalize as mg
from marginalize.precise import Formula
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation

mp = mpmath.MPContext()
mp.dps = 70
Z, UNIFORM = mg.Normal("b", sd=1), mg.Uniform("b", low=0, high=1)
needs_flint = pytest.mark.skipif(not find_spec("flint"), reason="proofs need python-flint")
pytestmark = pytest.mark.parametrize("certify", [False, pytest.param(True, marks=needs_flint)])


def value(certify, text, *laws, digits=30):
    return Formula(Expectation(to_expr(text), *laws), certify).reference({}, digits)


def assert_encloses(result, truth):
    assert abs(mp.convert(result.value) - truth) <= mp.convert(result.error) < abs(truth) / 10**result.digits


@pytest.mark.parametrize(
    "text",
    [
        "Heaviside(gamma(b))",
        "Heaviside(zeta(b))",
        "exp(-factorial(3 + b/10))",  # it has no mean, though its poles are forty standard deviations out
        "Heaviside(gamma(b + 3)/gamma(b + 1))",
    ],
)
def test_a_function_is_not_taken_for_positive_outside_its_domain(certify, text):
    with pytest.raises(mg.AccuracyError, match="only of a positive argument"):
        value(certify, text, Z)


def test_a_branch_keeps_a_function_inside_its_domain(certify):
    assert_encloses(value(certify, "Piecewise((Heaviside(gamma(b)), b > 1), (0, True))", Z), mp.ncdf(-1))


def test_a_sheared_kink_does_not_drop_a_distant_part_of_a_bounded_support(certify):
    law = mg.Density("u", pdf="(phi(u) + phi((u - 1.5e12)/1e9)/1e9)/2", support=(-40, 2 * 10**12))
    with pytest.raises(mg.AccuracyError, match="differ too much in scale"):
        value(certify, "Heaviside(b + u)", Z, law, digits=6)


def test_kinks_that_doubles_cannot_tell_apart(certify):
    gap = mp.mpf(10) ** -20
    truth = mp.ncdf(1) - mp.ncdf(1 - gap) + mp.ncdf(-1 - gap)
    assert_encloses(value(certify, "Heaviside((b - 1)**3 - (b - 1)/10**40)", Z, digits=50), truth)


def test_too_many_such_kinks_are_not_taken_for_one(certify):
    with pytest.raises(mg.AccuracyError):
        value(certify, "Heaviside(b - 1 + sin(10**18*b)/10**17)", Z)


def test_a_kink_between_two_functions_with_the_same_limit(certify):
    logistic = mp.quad(lambda x: mp.npdf(x) / (1 + mp.exp(x)), [0, 2, 5, 10, 20])
    assert_encloses(value(certify, "Max(expit(b), Phi(b))", Z), logistic + mp.mpf(3) / 8)


def test_a_kink_at_a_level_of_the_inverse_mills_ratio(certify):
    root = mp.findroot(lambda x: mp.npdf(x) - mp.ncdf(x), -0.3)
    assert_encloses(value(certify, "Heaviside(phi(b)/Phi(b) - 1)", Z), mp.ncdf(root))


def test_a_part_that_vanishes_at_a_singular_point_without_causing_it(certify):
    assert_encloses(value(certify, "acos(b)", UNIFORM), mp.one)


def test_a_kink_very_near_a_singular_end_is_found(certify):
    law, shape = mg.Gamma("w", shape="0.01"), mp.mpf(1) / 100
    for text, cut in [
        ("log(w) + w < -100", mp.lambertw(mp.exp(-100))),
        ("sqrt(w) > 10^15*w", mp.mpf(10) ** -30),
    ]:
        assert_encloses(value(certify, text, law, digits=12), mp.gammainc(shape, 0, cut, regularized=True))


def test_a_kink_with_no_derivative_is_shown_to_be_single(certify):
    assert_encloses(value(certify, "Heaviside(loggamma(2 + b) - log(3*sqrt(pi)/4))", UNIFORM), mp.mpf(1) / 2)


def test_a_factorial_near_minus_a_half_has_no_bound_on_its_slope(certify):
    with pytest.raises(mg.AccuracyError, match="cannot be located"):
        value(certify, "Heaviside(log(factorial(b/100 - 0.499)) - 0.56)", UNIFORM)
    with mp.workdps(25):
        truth = mp.quad(lambda b: mp.loggamma(mp.exp(b / 10) + mp.mpf("0.505")) * mp.npdf(b), [-12, 0, 12])
    assert_encloses(value(certify, "b + log(factorial(exp(b/10) - 0.495))", Z, digits=12), truth)


def test_distant_branches_must_be_real(certify):
    with pytest.raises(mg.AccuracyError, match="real far out"):
        value(certify, "Piecewise((sqrt(60 - b), sin(b) > 0), (0, True))", Z, digits=8)
    with mpmath.workdps(15):
        waves = [
            mpmath.quad(lambda b: abs(mpmath.sin(b)) ** 0.5 * mpmath.npdf(b), [k * mp.pi, (k + 1) * mp.pi])
            for k in (-4, -2, 0, 2)
        ]
    found = value(certify, "Piecewise((sqrt(4*sin(b)), sin(b) > 0), (0, True))", Z, digits=6)
    assert float(found.value) == pytest.approx(2 * float(sum(waves)), rel=1e-6)
