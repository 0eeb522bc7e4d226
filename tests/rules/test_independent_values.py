"""Closed forms against SciPy's integration of the density."""

import itertools
import math

import numpy as np
import pytest
import sympy
from scipy import integrate, special, stats

import marginalize as mg

AT = {"a": 0.37, "s": 0.7, "k": 2.7, "r": 0.6, "x": -0.8}
NAMES = {"Phi": special.ndtr, "expit": special.expit, "Abs": abs, "Max": max, "Min": min, "sign": np.sign}
NAMES |= {name: getattr(math, name) for name in ("exp", "log", "sqrt", "sin", "cosh")}
# Declared positive, as SymPy users write them. Zero stays a valid value, so the rules may not divide by them.
SYMBOLS = {name: sympy.Symbol(name, real=True, positive=value > 0 or None) for name, value in AT.items()}


def bridge(b):
    return math.sin(0.7 * math.pi) / (2 * math.pi * (math.cosh(0.7 * b) + math.cos(0.7 * math.pi)))


LAWS = {
    "normal": (mg.Normal("b", sd="s"), stats.norm(0, 0.7).pdf, -9, 9),
    "shifted": (mg.Normal("b", mean="a", sd="s"), stats.norm(0.37, 0.7).pdf, -9, 9),
    "fixed": (mg.Normal("b", mean=1, sd=2), stats.norm(1, 2).pdf, -20, 20),
    "laplace": (mg.Laplace("b", scale="s"), stats.laplace(0, 0.7).pdf, -60, 60),
    "logistic": (mg.Logistic("b"), stats.logistic.pdf, -60, 60),
    "t": (mg.StudentT("b", df="k", scale="s"), stats.t(2.7, 0, 0.7).pdf, -np.inf, np.inf),
    "cauchy": (mg.Cauchy("b", loc="a", scale="s"), stats.cauchy(0.37, 0.7).pdf, -np.inf, np.inf),
    "uniform": (mg.Uniform("b", low="x", high="s"), stats.uniform(-0.8, 1.5).pdf, -0.8, 0.7),
    "bridge": (mg.Bridge("b", phi="s"), bridge, -90, 90),
    "gamma": (mg.Gamma("b", shape="k", scale="s"), stats.gamma(2.7, 0, 0.7).pdf, 0, 60),
    "beta": (mg.Beta("b", a="k", b="1 + s"), stats.beta(2.7, 1.7).pdf, 0, 1),
    "wald": (mg.InverseGaussian("b", mean="s", shape="k"), stats.invgauss(0.7 / 2.7, 0, 2.7).pdf, 0, 60),
}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("sign(a + b)*Abs(a + b)**r", "normal"),
        ("(a + b)*Max(0, a + b)**r", "normal"),
        ("Min(r*exp(b), k)", "normal"),
        ("log(k*b**2)*Abs(b)**r", "normal"),
        ("log(expit(a + b)/(1 - expit(a + b)))", "normal"),
        ("sin(a + x*b + r*b**2)", "shifted"),
        ("Phi((b - 1)/2)**k*Phi((1 - b)/2)**2", "fixed"),
        ("Abs(b)**r", "laplace"),
        ("Abs(x*b)**r", "t"),
        ("expit(b)**k", "logistic"),
        ("exp(b)/(k + exp(b))", "logistic"),
        ("1/(1 + (r + x*b)**2)", "cauchy"),
        ("b/(k + b)", "uniform"),
        ("log(k - b)", "uniform"),
        ("(k + x*b)**r", "uniform"),
        ("log(1 + exp(a - b))", "bridge"),
        ("1/(1 + cosh(a + b))", "bridge"),
        ("r*exp(b)/(1 + r*exp(b))", "bridge"),
        ("b*exp(-r/b - a*b)", "gamma"),
        ("log(b/(1 - b))", "beta"),
        ("b*(k + x*b)**r", "beta"),
        ("exp(-a*b)/b**2", "wald"),
    ],
)
def test_a_formula_matches_the_integral(text, name):
    law, pdf, low, high = LAWS[name]
    result = mg.expect(sympy.sympify(text, {**SYMBOLS, "Phi": mg.Phi, "expit": mg.expit}), law)
    assert result.is_closed_form
    cuts = [low, *(cut for cut in (-1, -0.37, 0, math.log(2.7 / 0.6)) if low < cut < high), high]
    want = sum(
        integrate.quad(lambda b: eval(text, NAMES, {**AT, "b": b}) * pdf(b), *ends, epsabs=1e-11)[0]
        for ends in itertools.pairwise(cuts)
    )
    at = {key: value for key, value in AT.items() if key in result.names}
    assert float(result.reference(at)) == pytest.approx(want, rel=1e-7)
    assert result.evaluate(at) == pytest.approx(want, rel=1e-7)
