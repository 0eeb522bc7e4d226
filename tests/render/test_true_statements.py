"""What a document says must be true: its equations, its names and its claims of existence."""

import pytest
import sympy

import marginalize as mg
from marginalize.derivation import derive
from marginalize.render.reports.context import Context
from marginalize.render.reports.outline import Outline
from marginalize.symbolic.building import unsigned

SLOPE = mg.Normal(["b0", "b1"], cov=[["g00", "g01"], ["g01", "g11"]])
COUNTS = mg.GLMM("a + c*t + b0 + b1*t", link="log", family="poisson", random=SLOPE)
BINARY = mg.GLMM("a + c*t + b", link="probit", family="bernoulli", random=mg.Normal("b", sd="s"))
POINT = {"a": "0.3", "c": "-0.7", "t": "0.4", "s": "1.1", "g00": "0.5", "g01": "0.1", "g11": "0.2"}


def model(link, family, **options):
    return mg.GLMM("a + c*t + b", link=link, family=family, random=mg.Normal("b", sd="s"), **options)


QUANTITIES = {
    "variance": COUNTS.variance,
    "covariance": lambda: COUNTS.covariance({"t": 0}, {"t": "t"}),
    "covariance at two times": lambda: COUNTS.covariance({"t": "t"}, {"t": "s"}),
    "correlation": lambda: COUNTS.correlation({"t": "t"}, {"t": "s"}),
    "probit ICC": BINARY.icc,
    "binomial variance": lambda: model("logit", mg.families.Binomial(7)).variance(),
    "binomial ICC": lambda: model("probit", mg.families.Binomial(7)).icc(),
    "negative binomial ICC": lambda: model("log", mg.families.NegativeBinomial(3), exposure="t").icc(),
    "zero-inflated variance": lambda: model("log", "poisson", zero="c").variance(),
    "Gaussian ICC": lambda: model("identity", mg.families.Gaussian("t")).icc(),
    "named parts": lambda: mg.combine("log(rate/risk)", rate=COUNTS.mean(), risk=BINARY.variance()),
    "derivative of a ratio": lambda: COUNTS.icc().diff("t"),
    "second derivative": lambda: BINARY.mean().diff("t").diff("s"),
    "elasticity": lambda: BINARY.mean().diff("t") / BINARY.mean(),
    "sum of derivatives": lambda: BINARY.mean().diff("t") + BINARY.mean().diff("s"),
    "derivative of a product": lambda: (BINARY.mean() * BINARY.variance()).diff("t"),
    "derivative of an elasticity": lambda: (BINARY.mean().diff("t") / BINARY.mean()).diff("s"),
}


def value(expr):
    found = derive(
        expr.replace(sympy.Derivative, lambda inner, *by: unsigned(derive(inner).result).diff(*by))
    )
    return float(found.reference({name: POINT[name] for name in found.names}, 15))


@pytest.mark.parametrize("name", QUANTITIES)
def test_every_line_of_a_chain_has_one_value(name):
    quantity = QUANTITIES[name]()
    outline = Outline(quantity, Context(shows_steps=True))
    outline.settle()
    known = {own.symbol: own.value for own in outline.context.named.values()}

    def written(expr):
        return written(expr.xreplace(known)) if expr.has(*known) else expr

    for chain in outline.chains:
        expected = value(quantity.problem if chain.left is None else written(chain.left))
        lines = [value(written(line.value)) for line in chain.lines]
        assert lines == pytest.approx([expected] * len(lines), rel=1e-12)


def test_only_the_predictors_variance_is_that_of_the_random_part():
    variance, covariance = (QUANTITIES[name]().latex("document") for name in ("variance", "covariance"))
    assert variance.count("the variance of the random part") == 1 and "4 g_{00}" not in variance
    assert "the covariance of the two predictors" in covariance and "4 g_{00}" not in covariance
    laws = [mg.Normal("b", var="p"), mg.Normal("c", var="q")]
    icc = mg.GLMM("b + c", link="log", family="poisson", random=laws).icc("b")
    assert icc.latex("document").count("the variance of the random part") == 1


def test_what_has_cancelled_must_still_exist():
    part = mg.expect("expit(b)*exp(k*b**4)", mg.Normal("b", sd=1))
    assert "] exists" in str(part - part) and r"\text{ exists}" in (part - part).latex("document")


def test_a_condition_is_not_called_sufficient_beside_an_open_integral():
    part = mg.expect("expit(b)*exp(k*b**4)", mg.Normal("b", sd=1))
    assert "exists only if" in (part + mg.expect("exp(c)", mg.Laplace("c", scale="s"))).markdown()


def test_two_laws_of_one_effect_are_not_stated_as_one_model():
    both = mg.expect("exp(b)", mg.Normal("b", var="v")) - mg.expect("exp(b)", mg.Laplace("b", scale="s"))
    assert "independent" not in both.markdown()


def test_distribution_functions_are_explained(pdflatex):
    text = "qnorm(p) + pgamma(x, k) + pbeta(x, a, c) + pt(x, k) + uppergamma(a, x) + E1(x)**2*b**2"
    document = mg.expect(text, mg.Normal("b", sd=1)).latex("document")
    assert "normal quantile function" in document and "exponential integral" in document
    pdflatex(document)
