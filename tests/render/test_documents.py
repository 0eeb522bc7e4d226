import json
import os
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

import marginalize as mg

DATA = Path(__file__).parents[1] / "data"
SHOWN = {
    *("power_link_abs", "exp_quadratic", "probit_sq", "tobit_mean"),
    *("capped_lognormal", "nested_probit_pair", "mels_variance", "negbin_pmf"),
    *("mixture_probit", "skewnormal_probit", "logitnormal_half_var_moment", "piecewise_relu"),
    *("pln_pmf", "textbook-logit-0", "textbook-toenail", "slope-random-slope"),
    *("icc-rare-event", "icc-random-slope", "variance-negative-binomial", "qgglmm-ordinal"),
    *("hurdle", "zero-inflated-correlated"),
}
ROWS = "".join((DATA / name).read_text() for name in ("rules/closed_forms.jsonl", "model/models.jsonl"))
CASES = [case for case in map(json.loads, ROWS.splitlines()) if case["id"] in SHOWN]
LAWS = {name.lower(): name for name in dir(mg)} | {"mvnormal": "Normal"}


def derivation_of(case):
    laws = [
        getattr(mg, LAWS[law["dist"].replace("_", "")])(law["symbols"], **law["params"])
        for law in case.get("effects") or case["random"]
    ]
    if "expr" in case:
        return mg.expect(case["expr"], *laws)
    family = getattr(mg.families, case["family"]["name"])(**case["family"]["params"])
    model = mg.GLMM(case["predictor"], link=case["link"], family=family, random=laws, zero=case["zero"])
    return getattr(model, case["quantity"])(*case["args"])


def probit():
    b = mg.Normal(["b0", "b1"], cov=[[0.36, 0], [0, 0.16]])
    return mg.GLMM("-0.4 + 0.7*x + b0 + b1*x", link="probit", family="bernoulli", random=b)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_document_shows_the_known_value_and_compiles(case, pdflatex):
    document = derivation_of(case).latex("document", at=case["at"], digits=6)
    # Twice in the check, and once in the table.
    assert document.count(f"${Decimal(format(Decimal(case['value']), '.5e')):f}$") == 3
    pdflatex(document)


@pytest.mark.parametrize("width", [20, 32.5])
def test_narrow_margins_hold(width, pdflatex):
    pdflatex(mg.appendix(*map(derivation_of, CASES), check=False, width=width))


def test_fragments_fit_the_article_class_at_twelve_points(pdflatex):
    fragments = [derivation_of(case).latex(form) for case in CASES for form in ("steps", "formula")]
    preamble = r"\documentclass[12pt]{article}\usepackage{amsmath,amssymb}\begin{document}"
    pdflatex("\n\n".join([preamble, *fragments, r"\end{document}"]))


def test_large_models_and_tables_stay_on_the_page(pdflatex):
    size = 12
    predictor = " + ".join(f"beta{i}*x{i} + b{i}*x{i}" for i in range(size))
    cov = [[f"g{min(i, j)}_{max(i, j)}" for j in range(size)] for i in range(size)]
    large = mg.GLMM(
        predictor, link="log", family="poisson", random=mg.Normal([f"b{i}" for i in range(size)], cov=cov)
    )
    nested = "b"
    for _ in range(12):
        nested = f"expit(0.123456789*{'long_name_' * 9} + sqrt(1 + {nested}^2)/(1 + y))"
    deep = mg.expect(f"{nested} + {'1234567890' * 20}*x^({nested})", mg.Normal("b", sd=1))
    pdflatex(mg.appendix(large.mean(), deep, title="word" * 60))

    columns = {f"covariate{i}": [i + 0.123456789 * row for row in range(70)] for i in range(size)}
    wide = mg.expect(f"exp({' + '.join(columns)} + b)", mg.Normal("b", sd=1))
    pdflatex(wide.latex("document", at=columns, digits=100, check=False))


def test_table_is_correctly_rounded_at_the_decimals_that_it_prints():
    document = probit().mean().latex("document", at={"x": [-1, 0, 1]}, digits=6)
    assert all(f"${value}$" in document for value in ("0.186138", "0.365800", "0.596126"))
    # The double nearest to 0.1 differs from it in the 18th digit.
    document = mg.expect("x + b", mg.Normal("b", sd=1)).latex("document", at={"x": 0.1}, digits=19)
    assert "$0.1000000000000000000$" in document


def test_a_list_of_points_is_the_same_as_lists_of_values():
    mean = probit().mean()
    assert mean.latex("document", at=[{"x": 0}, {"x": 1}]) == mean.latex("document", at={"x": range(2)})


def test_check_can_have_its_own_point_or_be_left_out():
    mean = probit().mean()
    document = mean.latex("document", check={"x": 1}, digits=20)
    assert "At $x = 1$" in document
    assert "Values" not in document
    assert "Numerical check" not in mean.latex("document", at={"x": 1}, check=False)
    assert "Numerical check" in mean.subs({"x": 1}).latex("document")


def test_a_wrong_formula_fails_its_check():
    def wrong(node):
        return mg.Rewrite("1.6487", "a rounded value")

    with pytest.raises(mg.AccuracyError, match="check failed"):
        mg.expect("exp(b)", mg.Normal("b", sd=1), rules=[wrong]).latex("document")


def test_an_integral_beyond_doubles_is_checked_at_a_higher_precision():
    document = mg.expect("expit(mu + b)", mg.Normal("b", sd=1)).latex("document", at={"mu": -1000}, digits=5)
    assert "Double precision" not in document
    assert r"8.3688 \times 10^{-435}" in document  # exp(-999.5)


def test_appendix_defines_each_thing_once():
    model = probit()
    document = mg.appendix("Why `x` matters.", model.mean(), ("share", model.icc()))
    assert document.count("&= 0.36 + 0.16 x^{2}") == document.count(r"\subsection*{Model}") == 1
    assert "Why $x$ matters." in document
    assert r"\subsection*{Share}" in document
    assert r"found in \eqref{eq:mean}" in document


def test_a_result_is_not_quoted_once_its_names_mean_something_else():
    b = mg.Normal("b", sd="sigma")
    first, second = (mg.GLMM(f"{k} + x + b", link="log", family="poisson", random=b) for k in (1, 2))
    assert "as above" not in mg.appendix(first.variance(), second.variance())


def test_conditions_are_stated():
    derivation = mg.expect("exp(c*b^2)", mg.Normal("b", sd="sigma"))
    assert r"exists provided that $2 c \sigma^{2} < 1$" in derivation.latex("document")
    assert "provided" in derivation.latex("formula")
    assert "provided" in str(derivation)
    assert "no further condition" not in derivation.latex("document")


def test_every_form_says_that_a_divergent_expectation_does_not_exist():
    divergent = mg.expect("exp(b)", mg.StudentT("b", df=3))
    forms = [divergent.latex(form) for form in ("steps", "formula")]
    forms += [
        divergent.latex("document", check=False),
        divergent.markdown(),
        divergent.methods(),
        str(divergent),
    ]
    assert all("does not exist" in form and "quadrature" not in form for form in forms)


def test_an_average_over_rows_is_not_called_an_integral():
    model = mg.GLMM("0.3*treated + 0.7*x + b", link="probit", family="bernoulli", random=mg.Normal("b", sd=1))
    pooled = model.difference({"treated": 1}, {"treated": 0}, over={"x": range(100)})
    assert "in closed form" in pooled.methods()
    assert r"\int" not in pooled.latex("formula")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"form": "doc"}, "unknown form"),
        ({"title": "A"}, "belong to"),
        ({"symbols": {"sigma": "s"}}, "unknown name"),
        ({"symbols": {"x": "\beta"}}, "raw string"),
        ({"symbols": ["x"]}, "mapping"),
        ({"width": 345}, "in ems"),
        ({"form": "document", "digits": 0}, "digits"),
        ({"form": "document", "title": 3}, "title"),
        ({"form": "document", "units": {"y": "m"}}, "unknown name"),
        ({"form": "document", "at": {"x": []}}, "points"),
        ({"form": "document", "at": {"x": range(10**5)}}, "points"),
        ({"form": "document", "at": {}}, "missing a value for x"),
        ({"form": "document", "at": {"x": "y"}}, "not a number"),
        ({"form": "document", "at": [{"x": 1}, {}]}, "same names"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(mg.ModelError, match=message):
        probit().mean().latex(**options)


@pytest.mark.parametrize("parts", [(), ("text",), (3,)])
def test_an_appendix_needs_derivations(parts):
    with pytest.raises(mg.ModelError, match="appendix"):
        mg.appendix(*parts)


def test_a_record_without_steps_still_renders():
    assert r"\Phi" in replace(probit().mean(), steps=()).latex()


def test_output_does_not_depend_on_hash_order_or_number_types():
    script = (
        f"import runpy; module = runpy.run_path({__file__!r})\n"
        "derivations = list(map(module['derivation_of'], module['CASES']))\n"
        "print(module['mg'].appendix(*derivations, check=False), *derivations)"
    )
    settings = [{"PYTHONHASHSEED": "1"}]
    settings.append({"PYTHONHASHSEED": "2", "SYMPY_GROUND_TYPES": "python", "MPMATH_NOGMPY": "1"})
    first, second = (
        subprocess.run([sys.executable, "-c", script], env=os.environ | own, capture_output=True, check=True)
        for own in settings
    )
    assert first.stdout == second.stdout
