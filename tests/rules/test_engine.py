import math

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import marginalize as mg

NORMAL = mg.Normal("b", sd="s")
SLOPES = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
AT = {
    "a": "0.37",
    "c": "-0.45",
    "s": "0.7",
    "x": "0.6",
    "k": "2.7",
    "g00": "0.7",
    "g01": "0.21",
    "g11": "0.33",
}
a, s, x, g00, g01, g11 = sympy.symbols("a s x g00 g01 g11")


def point(result, **changes):
    return {name: value for name, value in {**AT, **changes}.items() if name in result.names}


def test_a_random_slope_reduces_to_the_textbook_variance():
    variance = g00 + 2 * g01 * x + g11 * x**2
    assert mg.expect("Phi(a + b0 + b1*x)", SLOPES).expr == mg.Phi(a / sympy.sqrt(1 + variance))
    logit = mg.expect("expit(a + b0 + b1*x)", SLOPES)
    assert logit.expr.laws[0].parameters["var"] == variance
    assert [step.rule for step in logit.steps] == ["reduce", "open"]


@pytest.mark.parametrize(
    ("text", "laws"),
    [
        ("(a + b + b**2)*Phi(a + b)*Phi(c + b)", [NORMAL]),
        ("erfc(-(a + b0))*(c + b1)", [SLOPES]),
        ("Max(0, Min(1, a + b))", [NORMAL]),
        ("Piecewise((0, a + b < c), (1, a + b < x), (3, True))", [NORMAL]),
        ("Max(0, a + b)**1.5", [NORMAL]),
        ("expit(2*s**2 + b)", [NORMAL]),
        ("tanh((a + b)/2)*expit(c + b)", [mg.Bridge("b", phi="s")]),
        ("Phi(a + b + w)", [NORMAL, mg.Laplace("w", scale="x")]),
        ("expit(a + b)", [mg.Laplace("b")]),
        ("Max(0, a + b)", [mg.Logistic("b", scale="s")]),
        ("Abs(a + x*b)", [mg.Uniform("b", low="c", high="s")]),
        ("b*exp(x*b)", [mg.SkewNormal("b", loc="c", scale="s", shape="k")]),
        ("w**a*(1 - w)**x", [mg.Beta("w", a="k", b="s")]),
        ("sqrt(w)*exp(-x*w)", [mg.InverseGaussian("w", mean="s", shape="k")]),
        ("log(w)*exp(-x*w)", [mg.Gamma("w", shape="k", scale="s")]),
        ("cos(a + x*b)", [mg.Logistic("b", scale="s")]),
        ("(a + b)**2", [mg.StudentT("b", df="k", scale="s")]),
        (
            "Phi(a + b0 + x*b1)",
            [mg.NormalMixture(["b0", "b1"], weights=[0.3, 0.7], means=[[0, 1], [1, 0]], sds=[1, 2])],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rules_compose(text, laws):
    result = mg.expect(text, *laws)
    assert result.is_closed_form
    by_quadrature = result.reference(point(result), digits=12, method="quadrature")
    assert float(result.reference(point(result))) == pytest.approx(float(by_quadrature), rel=1e-11)


FORMS = st.sampled_from(["a + b", "c - b", "a + x*b", "b/2"])
SHAPES = [
    "({})",
    "exp({})",
    "exp(-({})**2/4)",
    "Phi({})",
    "phi({})",
    "erfc({})",
    "cos({})",
    "cosh({})",
    "Max(0, {})",
]
SHAPES += ["Abs({})", "({} > 0)", "Min(exp({}), 2)", "expit({})"]
FACTORS = st.builds(str.format, st.sampled_from(SHAPES), FORMS)
LAWS = [
    NORMAL,
    NORMAL,
    mg.Normal("b", mean="c", var="s"),
    mg.Laplace("b", scale=0.3),
    mg.Uniform("b", low="c", high="s"),
]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(FACTORS, min_size=1, max_size=3), st.sampled_from(LAWS))
def test_every_step_of_a_random_product_holds(factors, law):
    result = mg.expect("b**2*" + "*".join(factors), law)
    verification = result.verify(point(result), digits=10)
    assert verification.passed, verification


def test_what_closes_is_closed_and_the_rest_keeps_its_form():
    result = mg.expect("exp(b) + 1 - exp(-exp(a + b))", NORMAL)
    (rest,) = result.expr.atoms(mg.Expectation)
    assert result.expr - rest == sympy.exp(s**2 / 2)
    assert rest.integrand == 1 - sympy.exp(-sympy.exp(a + sympy.Symbol("b")))


@pytest.mark.parametrize(
    ("text", "laws"),
    [
        ("expit(a + b0)*exp(c + b1)", [SLOPES]),
        ("1 - exp(-w*exp(a + b))", [NORMAL, mg.Gamma("w", shape="k")]),
        ("expit(a + b0 + x*b1)", [mg.StudentT(["b0", "b1"], df=4, scale=[[1, 0.5], [0.5, 1]])]),
    ],
)
def test_an_open_expectation_has_the_lowest_dimension(text, laws):
    result = mg.expect(text, *laws)
    assert [len(node.effects) for node in result.expr.atoms(mg.Expectation)] == [1]
    assert result.verify(point(result), digits=8)


@pytest.mark.parametrize(
    ("text", "law", "why"),
    [
        ("exp(a + b)", mg.StudentT("b", df=30), "outgrows"),
        ("exp(a + b)", mg.Bridge("b", phi="s"), "outgrows"),
        ("exp(a + b)", mg.Laplace("b"), "outgrows"),
        ("exp(a + b)", mg.Logistic("b", scale="k"), "outgrows"),
        ("1/(a + b)", NORMAL, "pole"),
        ("a + b", mg.Cauchy("b"), "no moment"),
    ],
)
def test_divergence_is_stated_and_refused(text, law, why):
    result = mg.expect(text, law)
    for derived in (result, result.diff("a")):
        assert derived.conditions
        for value in (derived.reference, derived.evaluate):
            with pytest.raises(mg.DivergentError, match=why):
                value(point(result))


def test_a_factor_with_mean_zero_does_not_hide_a_divergent_one():
    with pytest.raises((mg.DivergentError, mg.AccuracyError)):
        mg.expect("b*exp(exp(w))", NORMAL, mg.Normal("w", sd=1)).reference({"s": 1})


SIGN = mg.Discrete("v", points=[-1, 1], probs=["p", "1 - p"])


@pytest.mark.parametrize(
    ("text", "laws"),
    [
        ("v*b", [mg.Cauchy("b"), SIGN]),
        ("v/(1 + b)", [NORMAL, SIGN]),
        ("v*exp(exp(b))", [NORMAL, SIGN]),
        ("cos(b*v)*b**2", [mg.Cauchy("b"), mg.Normal("v", sd=1)]),
    ],
)
def test_averaging_one_effect_does_not_hide_a_divergence_in_another(text, laws):
    result = mg.expect(text, *laws)
    at = point(result, p=0.5)
    for value in (result.reference, result.evaluate, lambda at: result.subs(at).reference()):
        with pytest.raises(mg.DivergentError):
            value(at)


def test_terms_that_diverge_apart_may_converge_together():
    # With shape 1/2, the integral of (1 - exp(-w)) w**(-3/2) exp(-w) is 2 sqrt(pi) (sqrt(2) - 1).
    value = mg.expect("(1 - exp(-w))/w", mg.Gamma("w", shape="k")).reference({"k": 0.5})
    assert float(value) == pytest.approx(2 * (math.sqrt(2) - 1), rel=1e-15)


@pytest.mark.parametrize(
    ("text", "law", "at", "expected"),
    [
        ("Max(0, a + b)", NORMAL, {"a": 2, "s": 0}, 2),
        ("b > a", NORMAL, {"a": 0, "s": 0}, 0),
        ("1/(a + b)", NORMAL, {"a": 4, "s": 0}, 0.25),
        ("exp(a + b)", mg.StudentT("b", df=3, scale="s"), {"a": 0, "s": 0}, 1),
        ("exp(x*b)", mg.Uniform("b", low=-1, high=1), {"x": 0}, 1),
        ("1 + c*exp(b)", mg.Laplace("b", scale="s"), {"c": 0, "s": 2}, 1),
        ("Min(exp(b), c)", NORMAL, {"c": -1, "s": 1}, -1),
        ("expit(a + b)*expit(c + b)", mg.Logistic("b"), {"a": 0, "c": 0}, 1 / 3),
        ("expit(a + b)*expit(c - a + b)", mg.Logistic("b", loc=-1), {"a": 1, "c": 2}, 1 / 3),
    ],
)
def test_where_the_formula_fails_the_value_is_still_found(text, law, at, expected):
    result = mg.expect(text, law)
    assert float(result.reference(at)) == pytest.approx(expected, rel=1e-15, abs=0)
    assert result.evaluate(at) == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("law", "twin"),
    [
        (mg.StudentT("b", df=3, loc=1), stats.t(3, 1)),
        (mg.Laplace("b", loc=1, scale=2), stats.laplace(1, 2)),
        (mg.Uniform("b", low=0, high=3), stats.uniform(0, 3)),
    ],
)
def test_symmetry_is_about_the_laws_own_centre(law, twin):
    assert float(mg.expect("expit(b)", law).reference()) == pytest.approx(
        twin.expect(special.expit), rel=1e-7
    )


def test_a_formula_that_cancels_beyond_any_precision_gives_way_to_the_integral():
    result = mg.expect("Heaviside(a + s*b - 1)*Phi(a + s*b)", mg.Laplace("b"))
    assert result.is_closed_form
    assert float(result.reference({"a": 2, "s": 1e-7})) == pytest.approx(special.ndtr(2), rel=1e-13)


def test_a_partial_closed_form_that_defeats_quadrature_gives_way_to_the_whole():
    result = mg.expect("erf(w/2 - b)", mg.StudentT("b", df=20), mg.Gamma("w", shape=2, scale="k/4"))
    points, weights = special.roots_genlaguerre(40, 1)
    want = stats.t(20).expect(lambda b: weights @ special.erf(points / 8 - b))
    assert float(result.reference({"k": 1}, digits=8)) == pytest.approx(want, rel=1e-7)


def test_a_root_is_not_split_from_its_absolute_value():
    result = mg.expect("Abs(1 + w)**2.5*Phi(b*w)", mg.Normal("b", sd=1), mg.SkewNormal("w", shape=-1))
    want = stats.skewnorm(-1).expect(lambda w: abs(1 + w) ** 2.5) / 2
    assert float(result.reference(digits=8)) == pytest.approx(want, rel=1e-6)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("b**24", mg.LogGamma("b", shape="k")),
        ("log(Abs(b))**20", NORMAL),
    ],
)
def test_a_formula_too_large_to_write_is_not_tried(text, law):
    assert not mg.expect(text, law).is_closed_form


def test_a_high_power_of_a_line_closes():
    result = mg.expect("(a + b)**24", mg.Uniform("b", low=0, high=1))
    assert result.is_closed_form
    assert result.evaluate({"a": 1}) == pytest.approx((2**25 - 1) / 25, rel=1e-13)


def test_thresholds_that_coincide_in_disguise():
    result = mg.expect("(b > log(4))*(b > 2*log(6) - log(9))", mg.Normal("b", sd=1))
    assert float(result.reference(digits=15)) == pytest.approx(special.ndtr(-math.log(4)), rel=1e-14)


def test_a_special_value_unlocks_a_formula():
    assert mg.expect("expit(a + b)", NORMAL).subs({"a": "s**2"}).expr == 1 - sympy.exp(-(s**2) / 2) / 2


@pytest.mark.parametrize(
    "text",
    ["(a + b)**20*Phi(b)", "(1 + exp(b) + Phi(b))**30", "*".join(f"Max(0, {i}*a + b)" for i in range(9))],
    ids=["degree", "terms", "kinks"],
)
def test_past_the_budget_quadrature_takes_over(text):
    result = mg.expect(text, mg.Normal("b", sd=0.25))
    names = {"Phi": special.ndtr, "exp": math.exp, "Max": max, "a": 0.37}
    want = integrate.quad(
        lambda b: eval(text, names, {"b": b}) * stats.norm.pdf(b, 0, 0.25), -4, 5, points=[0, 1, 2]
    )[0]
    assert float(result.reference(point(result), digits=12)) == pytest.approx(want, rel=1e-7)


def logarithmic(node):
    (law,), b = node.laws, node.effects[0]
    if isinstance(law, mg.Cauchy) and node.integrand == sympy.log(1 + b**2) and law.parameters["loc"] == 0:
        return mg.Rewrite(2 * sympy.log(1 + law.parameters["scale"]), "by residues")
    return None


def test_a_rule_of_ones_own_joins_the_others():
    law = mg.Cauchy("b", scale="s")
    result = mg.expect("3*log(1 + b**2) + cos(b)", law, rules=[logarithmic])
    assert result.expr == 6 * sympy.log(1 + s) + sympy.exp(-s)
    assert "logarithmic" in [step.rule for step in result.steps]
    assert not mg.expect("log(1 + b**2)", law).is_closed_form


def test_verify_finds_a_wrong_rule():
    result = mg.expect("expit(1 + b)", NORMAL, rules=[lambda node: mg.Rewrite("expit(1)", "a guess")])
    assert [check.agrees for check in result.verify({"s": 1}).checks] == [False]


def test_a_random_power_of_zero():
    assert mg.expect("x**b", mg.Gamma("b", shape=2)).evaluate({"x": 0}) == 0
    assert mg.expect("x**Max(0, b)", NORMAL).evaluate({"x": 0, "s": 1}) == pytest.approx(0.5, rel=1e-13)
    for infinite in (mg.expect("x**b", NORMAL), mg.expect("x**(-b)", mg.Gamma("b", shape="s"))):
        for value in (infinite.reference, infinite.evaluate):
            with pytest.raises((mg.ModelError, mg.DivergentError)):
                value({"x": 0, "s": 2})


def test_a_factor_that_is_zero_on_a_singular_law_prevents_divergence():
    result = mg.expect("(b - c)*exp(b*c)", mg.Normal(["b", "c"], cov=[[1, "r"], ["r", 1]]))
    assert result.reference({"r": 1}).value == 0
    with pytest.raises(mg.DivergentError):
        result.reference({"r": 0.5})
