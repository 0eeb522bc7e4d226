"""Problems that are within reach only through their structure. Values come from SciPy, in one dimension."""

import math

import numpy as np
import pytest
import sympy
from scipy import integrate, special, stats

import marginalize as mg
from marginalize import rules

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def test_a_softmax_is_bounded_and_depends_on_differences():
    text = "exp(-exp(b))/(exp(-exp(b)) + exp(0.5 - 2*exp(b)) + exp(1 - 3*exp(b)))"
    want = stats.norm.expect(
        lambda z: special.softmax([0, 0.5, 1] - np.arange(1, 4) * np.exp(z / 2))[0], lb=-9, ub=9
    )
    assert mg.expect(text, mg.Normal("b", sd=0.5)).evaluate() == pytest.approx(want, rel=1e-8)
    four = mg.expect("exp(a)/(exp(a) + exp(b) + exp(c) + exp(d))", mg.Normal(list("abcd"), sd=1))
    assert rules.dimension(four.expr) == 3


@pytest.mark.parametrize("seed", range(5))
def test_dividing_a_softmax_through_keeps_its_value(seed):
    slopes, levels = np.random.default_rng(seed).integers(-2, 3, size=(2, 2, 3))
    sums = [
        [f"exp({c}*b + {d})" for c, d in zip(*own, strict=True)] for own in zip(slopes, levels, strict=True)
    ]
    text = "*".join(f"{terms[1]}/({' + '.join(terms)})" for terms in sums)
    want = WEIGHTS @ special.softmax(slopes * NODES[:, None, None] / 3 + levels, axis=2)[:, :, 1].prod(1)
    assert mg.expect(text, mg.Normal("b", sd="1/3")).evaluate() == pytest.approx(want, rel=1e-10)


@pytest.mark.parametrize("correlation", [None, 0.4])
def test_the_largest_of_five_normals_is_one_integral(correlation):
    means = np.array([1, 0, 0.5, -1, 0])
    law = mg.Normal(list("abcde"), mean=means, sd=1, corr=correlation)
    result = mg.expect("(a > b)*(a > c)*(a > d)*(a > e)", law)
    gaps = (means[0] - means[1:]) / math.sqrt(1 - (correlation or 0))
    assert rules.dimension(result.expr) == 1
    assert result.evaluate() == pytest.approx(
        WEIGHTS @ special.ndtr(NODES[:, None] + gaps).prod(1), rel=1e-10
    )


def test_nested_factors_are_nested_integrals():
    inner = [f"w{j}" for j in range(4)]
    text = "*".join(f"expit({j}/2 + u + {w})" for j, w in enumerate(inner))
    result = mg.expect(text, mg.Normal("u", sd=1), mg.Normal(inner, sd=0.5))
    given = special.expit(np.arange(4)[:, None, None] / 2 + NODES[:, None] + NODES / 2) @ WEIGHTS
    assert rules.dimension(result.expr) == 2
    assert float(result.reference(digits=9)) == pytest.approx(given.prod(0) @ WEIGHTS, rel=1e-8)


def test_the_maximum_of_many_effects():
    names = [f"b{i}" for i in range(20)]
    result = mg.expect(f"Max({', '.join(names)})", mg.Normal(names, sd="s"))
    want = 20 * stats.norm.expect(lambda z: z * special.ndtr(z) ** 19)
    assert result.evaluate({"s": [2, 0]}) == pytest.approx([2 * want, 0], rel=1e-8)
    unlike = mg.expect("Min(1, a, b, c)", mg.Normal(list("abc"), mean=[0, 1, 2], sd=1))
    want = 1 - integrate.quad(lambda x: 1 - special.ndtr(np.arange(3) - x).prod(), -12, 1)[0]
    assert unlike.evaluate() == pytest.approx(want, rel=1e-8)


def test_an_exponential_of_many_effects_factors():
    laws = [mg.Laplace(f"b{i}", scale=0.1) for i in range(100)]
    result = mg.expect("exp(2*(" + " + ".join(f"b{i}" for i in range(100)) + "))", *laws)
    assert result.expr == sympy.Rational(100, 96) ** 100


def test_a_distance_in_a_box_is_a_mean_over_its_faces():
    laws = mg.Uniform("x", low=-1, high=2), mg.Uniform("y", low=0, high=1)
    want = sum(
        integrate.dblquad(lambda y, x: math.hypot(x - 0.5, y), *ends, 0, 1)[0]
        for ends in ((-1, 0.5), (0.5, 2))
    )
    assert mg.expect("sqrt((x - 0.5)^2 + y^2)", *laws).evaluate() == pytest.approx(want / 3, rel=1e-7)


def test_every_component_of_a_long_mixture_closes():
    means = np.arange(250) / 250
    result = mg.expect("Phi(b)", mg.NormalMixture("b", weights=[0.004] * 250, means=means, sds=[1] * 250))
    assert result.is_closed_form
    assert float(result.expr) == pytest.approx(special.ndtr(means / math.sqrt(2)).mean(), rel=1e-13)


def test_too_many_mixtures_are_refused_unless_they_factor():
    laws = [
        mg.NormalMixture(f"b{i}", weights=[0.2, 0.3, 0.5], means=[-1, 0, 1], sds=[1, 1, 1]) for i in range(14)
    ]
    total = " + ".join(f"b{i}" for i in range(14))
    with pytest.raises(mg.AccuracyError):
        mg.expect(f"Phi({total})", *laws).evaluate()
    want = (np.exp([-0.5, 0.5, 1.5]) @ [0.2, 0.3, 0.5]) ** 14
    assert mg.expect(f"exp({total})", *laws).evaluate() == pytest.approx(want, rel=1e-13)


@pytest.mark.parametrize("q", [-1, 0, 0.7])
def test_a_jump_in_a_monotone_function_gives_the_density(q):
    slope = mg.expect("Heaviside(q - log(w))*atan(w)", mg.Gamma("w", shape=2.5)).diff("q")
    want = stats.gamma(2.5).pdf(math.exp(q)) * math.exp(q) * math.atan(math.exp(q))
    assert slope.is_closed_form
    assert slope.evaluate({"q": q}) == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize(("r", "c"), [(0.35, 0), (-0.8, 1), (0, -1.5), (1, 0), (0.5, 2)])
def test_the_root_of_a_quadratic_form(r, c):
    result = mg.expect("sqrt(u**2 + c*u*w + w**2)", mg.Normal(["u", "w"], sd=[1, 2], corr="r"))

    def along(angle):
        u, w = math.cos(angle), 2 * (r * math.cos(angle) + math.sqrt(1 - r * r) * math.sin(angle))
        return math.sqrt(abs(u * u + c * u * w + w * w))

    want = math.sqrt(math.pi / 2) * integrate.quad(along, 0, math.pi, limit=200)[0] / math.pi
    assert result.is_closed_form
    assert float(result.reference({"r": r, "c": c}, digits=10)) == pytest.approx(want, rel=1e-7)


def test_a_common_factor_is_kept_only_where_it_helps():
    law = mg.Normal(list("abcde"), sd=1, corr=0.5)
    assert mg.expect("(a > 0)*(b > 0)*(c > 0)*(d > 0)*(e > 0)", law).expr == sympy.Rational(1, 6)
    assert rules.dimension(mg.expect("expit(a*b*c*d)*atan(e)", law).expr) == 5
