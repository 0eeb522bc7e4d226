"""Certified values against stored references, exact values, and the double-precision back end."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import MPContext

import marginalize as mg
from marginalize.errors import UndefinedError
from marginalize.fast import Evaluator
from marginalize.precise import Formula, Statement
from marginalize.precise.arithmetic import doubles
from marginalize.symbolic import special
from marginalize.symbolic.conditions import PositiveSemidefinite
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.nodes.expectation import Expectation

flint = pytest.importorskip("flint", reason="proofs need python-flint")

MP = MPContext()
MP.dps = 130
TABLE = (Path(__file__).parents[1] / "data/integrals.jsonl").read_text().splitlines()
ROWS = [row for row in map(json.loads, TABLE) if "proof" in row["engines"]]
ROOT, TINY = MP.sqrt(2), MP.mpf(10) ** -60
SPECIAL = 0.5 + MP.sqrt(MP.pi / 2) * (MP.exp(-2) - MP.exp(-3))
STANDARD = mg.Normal("b", sd=1)


def assert_encloses(result, truth, digits, known=120):
    """`truth` is itself good to `known` digits."""
    value, error, truth = MP.mpf(result.value), MP.mpf(result.error), MP.mpf(truth)
    assert result.certified
    assert abs(value - truth) <= error + abs(truth) * MP.mpf(10) ** -known
    assert error <= abs(truth) * MP.mpf(10) ** -digits


def integrated(text, law, digits=30):
    return mg.expect(text, law).reference(digits=digits, certify=True, method="quadrature")


def closed(text, digits=40, **point):
    return Formula(to_expr(text), certify=True).reference(
        {name: Fraction(x) for name, x in point.items()}, digits
    )


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['f']} {row['mu']} {row['sigma']}")
def test_stored_integrals(row):
    given = {"name": "normal", "sd": 1} if row["dist"] == "normal" else dict(row["dist"])
    law = getattr(mg, given.pop("name").title().replace("_", ""))("b", **given)
    text = row["f"].replace("eta", f"({row['mu']} + {row['sigma']}*b)")
    assert_encloses(integrated(text, law, 25), row["value"], 25, known=58)


@pytest.mark.parametrize(
    ("text", "law", "truth"),
    [
        ("log(Abs(b))", STANDARD, -(MP.euler + MP.ln2) / 2),
        ("Abs(b - 2)**(-1/2)", mg.Normal("b", mean=2, sd=1), MP.gamma(0.25) / MP.root(2 * MP.pi**2, 4)),
        ("1 + sqrt(Max(b, 0))", STANDARD, 1 + MP.gamma(0.75) / MP.root(8 * MP.pi**2, 4)),
        ("log(Phi(b))", STANDARD, -1),
        ("cosh(b)**2 - sinh(b)**2 - 1 + 1e-80*cos(b)", STANDARD, MP.exp(-0.5) / 10**80),
        ("Phi(b)**(-1/2)", STANDARD, 2),
        ("Heaviside(b**3 + b - 2)", STANDARD, MP.ncdf(-1)),
        ("Piecewise((1, b**2 < 2), (0, True))", STANDARD, MP.erf(1)),
        ("exp(-b)", mg.Gamma("b", shape="0.01", scale=3), MP.mpf(4) ** (MP.mpf(-1) / 100)),
        ("log(1 - b)", mg.Beta("b", a="0.25", b="0.125"), MP.digamma(0.125) - MP.digamma(0.375)),
        ("1/b", mg.InverseGaussian("b", mean=2, shape=4), 0.75),
        ("b", mg.LogGamma("b", shape="0.125"), MP.digamma(0.125)),
        ("b**2", mg.StudentT("b", df="2.5"), 5),
        ("log(1 + b**2)", mg.Cauchy("b"), 2 * MP.ln2),
        ("b", mg.SkewNormal("b", shape="0.75"), 3 * MP.sqrt(2 / MP.pi) / 5),
        ("expit(b - 4)", mg.Bridge("b", phi="0.25"), 1 / (1 + MP.e)),
        ("b**2", mg.Logistic("b"), MP.pi**2 / 3),
        ("exp(b/2)", mg.Laplace("b"), MP.mpf(4) / 3),
        ("loggamma(b)", mg.Uniform("b", low=0, high=1), MP.log(2 * MP.pi) / 2),
        ("log(b)", mg.Density("b", pdf="2/b**3", support=(1, "inf")), 0.5),
        ("b", mg.Density("b", pdf="exp(b - 3)", support=("-inf", 3)), 2),
        ("sin(b)/b", STANDARD, MP.sqrt(MP.pi / 2) * MP.erf(MP.sqrt(0.5))),
        ("exp(b)", mg.Density("b", pdf="phi(b)", support=(-30, 30)), MP.exp(0.5)),
        ("Abs(b - sqrt(2))*Heaviside(b - sqrt(2))", STANDARD, MP.npdf(ROOT) - ROOT * MP.ncdf(-ROOT)),
        ("Heaviside(b - pi)*Heaviside(pi + 1e-60 - b)", STANDARD, MP.ncdf(-MP.pi) - MP.ncdf(-MP.pi - TINY)),
        ("Max(0, Min(1, b))*Max(b, 0)", mg.Uniform("b", low=-1, high=2), MP.mpf(11) / 18),
        ("log(Phi(pi*b))", mg.Normal("b", sd="1/pi"), -1),
        ("expit(pi*b)**sqrt(3)", mg.Logistic("b", scale="1/pi"), 1 / (1 + MP.sqrt(3))),
        ("polygamma(1, b) + besselk(1/2, b)*sqrt(b)", mg.Uniform("b", low=2, high=3), SPECIAL),
        # With x = expit(b) uniform, these are integrals of rational functions.
        ("exp(b)/(1 + exp(b))**2", mg.Logistic("b"), MP.mpf(1) / 6),
        ("expit(b)/(1 - (1 + exp(b))**(-2))", mg.Logistic("b"), MP.ln2),
    ],
)
def test_exact_values_under_every_law(text, law, truth):
    assert_encloses(integrated(text, law), truth, 30, known=60)


@pytest.mark.parametrize(
    ("text", "x", "truth"),
    [
        ("1 - Phi(x)", 700, MP.ncdf(-700)),
        ("(exp(x) - 1 - x)/x**2", "1e-200", 0.5),
        ("OwenT(x, 1 + x - 30)", 30, MP.ncdf(30) * MP.ncdf(-30) / 2),
        ("Phi2(x - 1, 1 - x, x/2)", 1, MP.mpf(1) / 3),
        ("Phi2(-9, -8, x)", 0, MP.ncdf(-9) * MP.ncdf(-8)),
        ("Phi2(1, 2, x)", -1, MP.ncdf(1) - MP.ncdf(-2)),
        ("Phi2(1, 2, x)", 1, MP.ncdf(1)),
        ("besselk(x, 2)", "0.5", MP.sqrt(MP.pi) / (2 * MP.exp(2))),
        ("polygamma(1, x) + zeta(2*x)", 1, MP.pi**2 / 3),
        ("binomial(x, 3) + beta(x + 3, 2)", -2, -3.5),
        ("Heaviside(x - 0.1) + Max(x, 0) + sign(sqrt(x + 0.15) - 0.5)", "0.1", MP.mpf(3) / 5),
        ("Piecewise((1/x, x > 0), (2, True))", 0, 2),
        ("x/3 - 0.1", "0.3", 0),
    ],
)
def test_closed_forms(text, x, truth):
    assert_encloses(closed(text, x=x), truth, 40)


def test_a_hypergeometric_function_whose_parameters_differ_by_a_whole_number():
    third = sympy.Rational(1, 3)
    expr = sympy.hyper([third, third + 1], [sympy.Rational(5, 2)], to_expr("x"))
    assert_encloses(closed(expr, x=-7), MP.hyp2f1((1, 3), (4, 3), 2.5, -7), 40)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-40, 10), st.floats(-40, 10), st.floats(-0.999999, 0.999999), st.floats(-1e3, 1e3))
def test_the_bivariate_functions_agree_with_their_series(h, k, rho, a):
    assert_encloses(closed("Phi2(h, k, r)", 20, h=h, k=k, r=rho), special.bivariate_cdf(MP, h, k, rho), 20)
    assert_encloses(closed("OwenT(h, a)", 20, h=h, a=a), special.owen_t(MP, h, a), 20)


@pytest.mark.parametrize("text", ["(x - 0.1)/(10*x - 1)", "sqrt(-x)", "log(x - 0.1)", "Phi2(1, 2, 11*x)"])
def test_an_undefined_formula_is_reported(text):
    with pytest.raises(UndefinedError):
        closed(text, x="0.1")


@pytest.mark.parametrize(
    ("text", "law"), [("1/(b + 20)", STANDARD), ("exp(exp(b/20))", STANDARD), ("b", mg.Cauchy("b"))]
)
def test_divergence_is_reported(text, law):
    with pytest.raises(mg.DivergentError):
        integrated(text, law)


@pytest.mark.parametrize("text", ["sign(b)/Abs(b)", "sign(b)/Abs(b) + expit(1 + b)"])
def test_the_two_sides_of_a_pole_do_not_cancel(text):
    with pytest.raises(mg.DivergentError):
        integrated(text, STANDARD)


def test_a_zero_by_symmetry_is_proved():
    result = integrated("expit(2*b) - 1/2", mg.Laplace("b"))
    assert (result.value, result.error, result.certified) == (0, 0, True)


def test_what_cannot_be_proved_is_refused():
    with pytest.raises(mg.AccuracyError, match=r"no proof.*may be exactly zero"):
        closed("sin(x)**2 + cos(x)**2 - 1", x=1)
    with pytest.raises(mg.ModelError):
        integrated("sqrt(b + 30)", STANDARD)
    with pytest.raises(mg.AccuracyError, match="real far out"):
        integrated("Piecewise((sqrt(60 - b), sin(b) > 0), (0, True))", STANDARD)


def test_the_support_of_a_density_is_heeded():
    law = mg.Density("b", pdf="phi(b)", support=(-12, 12))
    assert_encloses(integrated("exp(12*b)", law, 20), MP.exp(72) * (0.5 - MP.ncdf(-24)), 20)


PAIR = mg.Normal(["u", "v"], cov=[[1, "1/2"], ["1/2", 1]])
TRIPLE = mg.Normal(["u", "v", "w"], cov=[[1, "1/2", "1/2"], ["1/2", 1, "1/2"], ["1/2", "1/2", 1]])


@pytest.mark.parametrize(
    ("text", "laws", "truth", "digits"),
    [
        ("Phi(u)*Phi(v)", [PAIR], 0.25 + MP.asin(0.25) / (2 * MP.pi), 15),
        ("Max(u, v)", [PAIR], MP.npdf(0), 20),
        (
            "Heaviside(pi*u - v)",
            [mg.Uniform("u", low=0, high=1), mg.Uniform("v", low=0, high=2)],
            1 - 1 / MP.pi,
            20,
        ),
        ("Heaviside(u + v - 1)", [mg.Laplace("u"), mg.Laplace("v")], 3 / (4 * MP.e), 15),
        ("u*v", [mg.StudentT(["u", "v"], df=9, scale=[[2, 0.3], [0.3, 1]])], MP.mpf(27) / 70, 10),
        ("exp(u - v)*cos(w)", [TRIPLE], 1, 8),
    ],
)
def test_several_dimensions(text, laws, truth, digits):
    proof = Formula(Expectation(to_expr(text), *laws), certify=True)
    assert_encloses(proof.reference({}, digits), truth, digits)


ONE_BY_TRIGONOMETRY = "(sin(1)**2 + cos(1)**2)"


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        (Expectation(to_expr(f"Abs(b - 1)*Heaviside(b - {ONE_BY_TRIGONOMETRY})"), STANDARD), "coincide"),
        (
            Expectation(to_expr("expit(u)*v"), mg.Normal(["u", "v"], cov=[[1, 1], [1, ONE_BY_TRIGONOMETRY]])),
            "singular",
        ),
        (Expectation(Expectation(to_expr("Phi(b + u)"), mg.Normal("u", sd=1)) ** 2, STANDARD), "another"),
        (Expectation(to_expr("OwenT(b, 1/2)"), STANDARD), "OwenT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_is_not_rigorous_ends_a_proof(expr, reason):
    assert Formula(expr).reference({}, 3).value > 0
    with pytest.raises(mg.AccuracyError, match=f"no proof.*{reason}"):
        Formula(expr, certify=True).reference({}, 3)


def test_statements_are_proven_or_refused():
    x, one = to_expr("x"), to_expr(ONE_BY_TRIGONOMETRY)
    assert Statement(sympy.exp(x) > 1 + x, certify=True).holds({"x": Fraction(1, 10**50)})
    assert not Statement(sympy.sqrt(x) * sympy.sqrt(x + 6) > 4, certify=True).holds({"x": Fraction(2)})
    singular = PositiveSemidefinite(sympy.Tuple((x, 1), (1, one)))
    assert Statement(singular).holds({"x": Fraction(1)})
    with pytest.raises(mg.AccuracyError, match="cannot prove"):
        Statement(singular, certify=True).holds({"x": Fraction(1)})


def test_the_bounds_of_a_proof_do_not_use_the_c_library(monkeypatch):
    for name in doubles.NAMES:
        monkeypatch.setattr(type(doubles.lib), name, None)
    assert_encloses(integrated("Phi(b)*Heaviside(b)", STANDARD), 0.375, 30)
    monkeypatch.undo()
    assert doubles.lib.exp is math.exp


def test_threads_get_their_own_digits_and_leave_the_precision_alone():
    logit, before = mg.expect("expit(mu + b)", STANDARD), flint.ctx.prec
    digits = [5, 100, 20, 60] * 4

    def value(asked):
        return logit.reference({"mu": 1}, asked, certify=True, method="quadrature")

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(value, digits))
    for asked, result in zip(digits, results, strict=True):
        assert_encloses(result, 1 - MP.exp(-0.5) / 2, asked)
    assert flint.ctx.prec == before


def test_without_flint_the_message_names_the_extra():
    script = (
        "import sys, marginalize as mg; d = mg.expect('b', mg.Normal('b', sd=1)); sys.modules['flint'] = None"
    )
    run = subprocess.run(
        [sys.executable, "-c", f"{script}; d.reference(certify=True)"], capture_output=True, text=True
    )
    assert "MarginalizeError: this needs flint" in run.stderr


def decimals(low, high):
    return st.decimals(str(low), str(high), places=2).map(str)


FACTORS = st.builds(
    lambda shape, mu, sigma: shape.replace("X", f"({mu} + {sigma}*b)"),
    st.sampled_from(
        [
            *("expit(X)", "(1 - expit(X))**3", "(1 - exp(-exp(X)))", "Phi(X)", "(1/2 + atan(X)/pi)"),
            *("(1 + expit(X)*Heaviside(X))", "exp(-Abs(X))", "1/(1 + X**2)", "atan(log(1 + exp(X)))"),
        ]
    ),
    st.one_of(decimals(-4, 4), decimals(-60, 60)),
    st.one_of(decimals(0.01, 3), decimals(3, 30)),
)
LAWS = st.one_of(
    st.builds(lambda sd: mg.Normal("b", sd=sd), decimals(0.1, 3)),
    st.builds(lambda df: mg.StudentT("b", df=df), decimals(1, 30)),
    st.builds(lambda shape: mg.Gamma("b", shape=shape), decimals(0.1, 9)),
    st.builds(lambda shape: mg.SkewNormal("b", shape=shape), decimals(-5, 5)),
    st.builds(lambda a, b: mg.Beta("b", a=a, b=b), decimals(0.2, 5), decimals(0.2, 5)),
    st.sampled_from([mg.Laplace("b"), mg.Logistic("b"), mg.Bridge("b", phi="0.6")]),
)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(FACTORS, min_size=1, max_size=2), LAWS, st.integers(5, 30))
def test_both_arithmetics_agree_with_each_other_and_with_doubles(factors, law, digits):
    derivation = mg.expect("*".join(factors), law)
    proven = derivation.reference(digits=digits + 5, certify=True, method="quadrature")
    usual = derivation.reference(digits=digits)
    gap = abs(MP.mpf(usual.value) - MP.mpf(proven.value))
    assert gap <= MP.mpf(usual.error) + MP.mpf(proven.error)
    assert gap <= abs(MP.mpf(proven.value)) * MP.mpf(10) ** -digits
    double, declined = Evaluator(derivation.result)({})
    allowed = 10.0 ** -min(digits, 12)
    assert len(declined) or float(double) == pytest.approx(float(proven), rel=allowed, abs=1e-299)


@pytest.mark.parametrize(("middle", "radius"), [(0.5, "tiny"), ("tiny", 0.25), ("tiny", "tiny")])
def test_a_ball_with_one_exponent_out_of_range_keeps_its_other_part(middle, radius):
    from marginalize.precise.arithmetic import on_arb

    ball = flint.arb(*((1, -(1 << 13_000)) if part == "tiny" else part for part in (middle, radius)))
    assert on_arb._to_arb(on_arb._to_ball(ball, 100)).contains(ball)


def test_a_tie_is_not_read_into_a_bound_name():
    """With b = 0 from the point, the comparison under the expectation would become false."""
    chance = Expectation(to_expr("Piecewise((1, b > 0), (0, True))"), STANDARD)
    tie = sympy.Ge(Expectation(to_expr("expit(b)"), STANDARD), sympy.S.Half, evaluate=False)
    statement = sympy.And(tie, sympy.Gt(chance, sympy.Rational(1, 4), evaluate=False))
    assert Statement(statement, certify=True).holds({"b": Fraction(0)})


def test_a_root_within_the_ball_of_a_limit_asks_for_more_precision():
    """Algebra gives the sign at sqrt(2) exactly, but not at the midpoint of its ball."""
    from marginalize.precise.arithmetic.balls import Imprecise
    from marginalize.precise.arithmetic.equations import Equation
    from marginalize.precise.arithmetic.on_arb import OnArb

    numbers = OnArb(200)
    level = 2 - Fraction(1, 10**200)
    equation = Equation(lambda x, _: numbers.add(numbers.times(x, x), -level), "x", numbers, 100)
    with pytest.raises(Imprecise):
        equation.root(Fraction(1), numbers.power(Fraction(2), Fraction(1, 2)))
