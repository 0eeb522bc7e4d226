"""A paper's notation: bold vectors, subscripts, and the model as an equation."""

import shutil
import subprocess

import pytest

import marginalize as mg
from marginalize.render import plain
from marginalize.symbolic.building import unsigned
from marginalize.symbolic.expressions import to_expr

PAIR = {"x": "x_j", "z": "z_j"}, {"x": "x_k", "z": "z_k"}


def model(link="probit", family="bernoulli", predictor="x'beta + z'b", law=None):
    return mg.GLMM(predictor, link=link, family=family, random=law or mg.Normal("b", cov="G"))


def test_the_formula_is_as_in_print():
    text = model().mean().latex("formula", index="ij")
    assert r"\mathrm{E}(Y_{ij})" in text
    assert r"\mathbf{x}_{ij}'\boldsymbol{\beta}" in text
    assert r"1 + \mathbf{z}_{ij}'\mathbf{G} \mathbf{z}_{ij}" in text


def test_the_model_is_an_equation():
    text = model(predictor="x'beta + delta*treated + z'b").mean().latex("document", index="ij")
    predictor = (
        r"\mathbf{x}_{ij}'\boldsymbol{\beta} + \delta\,\mathrm{treated}_{ij} + \mathbf{z}_{ij}'\mathbf{b}_{i}"
    )
    assert rf"_{{ij}}) &= {predictor}" in text
    assert r"\mathbf{b}_{i} &\sim \mathrm{N}(\mathbf{0}, \mathbf{G})" in text


def test_two_responses_and_another_letter():
    text = model("log", "poisson").covariance(*PAIR).latex("formula", index="ij", symbols={"Y": "N"})
    assert "(N_{ij}, N_{ik})" in text
    assert r"\mathbf{z}_{ij}'\mathbf{G} \mathbf{z}_{ik}" in text


def test_subscripts_on_scalars():
    scalar = model(predictor="beta0 + beta1*t + b0", law=mg.Normal("b0", var="v"))
    text = scalar.mean().latex("document", index="ij")
    assert all(part in text for part in ("Y_{ij}", "t_{ij}", "b_{0i}", r"\beta_{1} "))
    with pytest.raises(mg.ModelError, match="index"):
        scalar.mean().latex(index="i}j")


def test_plain_text_reads_back():
    for quantity in (model().covariance(*PAIR), model("log", "poisson").variance()):
        assert to_expr(plain(quantity)).equals(unsigned(quantity.result))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_an_appendix_compiles(tmp_path):
    laws = [mg.Normal("b", mean="m", cov="G"), mg.StudentT("c", df=4, scale=[[1, 0], [0, 2]])]
    wide = model("logit", predictor="x'beta + z'b + age_terms'c", law=laws)
    parts = [
        wide.mean(),
        wide.icc("b"),
        wide.conditional_mean({"b": [1, 2]}),
        wide.mean().subs({"z": [1, "t"]}),
    ]
    parts += [
        model().covariance(*PAIR),
        model().mean().diff("G"),
        model().subs({"x": [1, 2]}).mean().diff("beta"),
    ]
    (tmp_path / "a.tex").write_text(mg.appendix(*parts, index="ij"))
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-600:]
    assert "Overfull" not in done.stdout
