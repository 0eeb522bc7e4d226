"""Each kind of rule against quadrature, with parameters of either sign, at zero and on boundaries."""

import random

import pytest

import marginalize as mg

SIGNED, POSITIVE = ["-1.5", "-0.4", "0", "0.3", "1", "2"], ["0.5", "1", "1.7", "3"]
VALUES = dict.fromkeys("acx", SIGNED) | dict.fromkeys("kjt", POSITIVE)
VALUES |= {"s": ["0", "0.6", "1"], "r": ["-1", "-0.3", "0", "0.8", "1"]}

NORMAL, GAMMA, BETA = mg.Normal("w", sd="s"), mg.Gamma("w", shape="k", scale="t"), mg.Beta("w", a="k", b="j")
EXPONENTIAL, STUDENT = mg.Gamma("w", shape=1, scale="t"), mg.StudentT("w", df="k", loc="a", scale="s")
TWO_GAMMAS = [mg.Gamma("u", shape="j", scale="t"), GAMMA]
PAIR, CORRELATED = mg.Normal(["u", "w"], sd="s"), mg.Normal(["u", "w"], sd=["s", "t"], corr="r")


def density(pdf, low=0, high="inf"):
    return mg.Density("w", pdf=pdf, support=(low, high))


CASES = [
    ("Max(0, c + x*w)", GAMMA),
    ("Min(w, c)", EXPONENTIAL),
    ("w**a*exp(x*w)*(w > c)", GAMMA),
    ("(w > c)/w", EXPONENTIAL),
    ("(x*log(w) < a)", GAMMA),
    ("(w**x < c)", GAMMA),
    ("(w/(1 + w) < c)", GAMMA),
    ("w*(w > c)", mg.Gamma("w", mean=1, var="s")),
    ("w**a*(x*w < c)", BETA),
    ("(c + x*w > 0)", STUDENT),
    ("w**2*(w < c)", STUDENT),
    ("w*(w > c)", mg.InverseGaussian("w", mean="t", shape="k")),
    ("(w < c)", mg.LogGamma("w", shape="k", scale="t")),
    ("(atan(a + w) < c)", NORMAL),
    ("(x*Phi(w) < c)", NORMAL),
    ("Phi(x*sqrt(w))*w**a", GAMMA),
    ("w/(c + x*w)**2", GAMMA),
    ("(c + w)**a", mg.Gamma("w", shape=3, scale="t")),
    ("log(c + x*w)", mg.Gamma("w", shape=2, scale="t")),
    ("1/((t + w)*(j + w))", GAMMA),
    ("sqrt(c + w**2)", NORMAL),
    ("w**2/(c + w**2)**1.5", NORMAL),
    ("exp(x*w**2)/(t + w**2)", NORMAL),
    ("OwenT(a + x*w, c)", NORMAL),
    ("phi(a + w)**x", NORMAL),
    ("log(phi((a - w)/c)/c)", NORMAL),
    ("(w > a)*(w < c)*w", NORMAL),
    ("Phi(qnorm(c) + w)", NORMAL),
    ("expit(a + w)*(1 + exp(a + w))", NORMAL),
    ("Phi(w/t)**a*log(Phi(w/t))", mg.Normal("w", sd="t")),
    ("(x*u/(w + u) > 0)", CORRELATED),
    ("exp(c/w)*w**a", mg.InverseGaussian("w", mean="t", shape="k")),
    ("pgamma(x*w, j)", GAMMA),
    ("(u**2 + w**2)**a", PAIR),
    ("((a + u)**2 + w**2)**0.5", PAIR),
    ("Max(0, u)*Max(0, w)", CORRELATED),
    ("(u + w)**a", TWO_GAMMAS),
    ("(u > x*w)", TWO_GAMMAS),
    ("log(1 + w**2/k)", mg.StudentT("w", df="k")),
    ("log(1 + exp(w))*expit(w)**a", mg.Logistic("w")),
    ("Abs(w - c)", mg.Laplace("w", loc="a", scale="s")),
    ("exp(x*w)", mg.Uniform("w", low="a", high=2)),
    ("w**a*(w > c)", density("k/t*(w/t)**(k - 1)*exp(-(w/t)**k)")),
    ("w**a", density("k*j*w**(k - 1)/(1 + w**k)**(j + 1)")),
    ("(w < c)", density("k*w**(k - 1)/(1 + w**k)**2")),
    ("w**a", density("k*t**k/w**(k + 1)", "t")),
    ("exp(x*w)", density("exp(a - w - exp(a - w))", "-inf")),
    ("w", density("phi(w - a)/Phi(a - c)", "c")),
    ("Abs(w - a)**x", density("k*exp(-Abs(w - a)**k)/(2*gamma(1/k))", "-inf")),
    ("Abs(1 - w)", density("w**(k - 1)*exp(-w)/gamma(k)")),
    ("Max(0, 1 - w)", density("phi(w - a)", "-inf")),
    ("w + c", density("t*exp(k*w)*exp(-t/k*(exp(k*w) - 1))")),
    ("log(w)", density("x*w**(x - 1)", 0, 1)),
]


def outcome(result, at, **options):
    try:
        return float(result.reference(at, digits=8, **options))
    except mg.MarginalizeError as error:
        return type(error)


def compare(text, laws, points, seed=0):
    """The number of points at which quadrature had a value or showed that there is none."""
    result = mg.expect(text, *(laws if isinstance(laws, list) else [laws]))
    assert result.is_closed_form
    rng, compared = random.Random(f"{text} {seed}"), 0
    for _ in range(points):
        at = {name: rng.choice(VALUES[name]) for name in sorted(result.names)}
        got, want = outcome(result, at), outcome(result, at, method="quadrature")
        if isinstance(want, float):
            assert got == pytest.approx(want, rel=1e-7), at
        elif want is mg.DivergentError:
            assert not isinstance(got, float), at
        compared += want is not mg.AccuracyError
    return compared


@pytest.mark.parametrize(("text", "laws"), CASES, ids=[text for text, _ in CASES])
def test_a_formula_is_right_wherever_it_gives_a_value(text, laws):
    assert compare(text, laws, 5)
