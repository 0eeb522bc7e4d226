"""Any quantity, subgroups, shifts, transformed responses and the design, against formulas written here."""

import inspect

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import marginalize as mg

pandas = pytest.importorskip("pandas")
Z = np.linspace(-10, 10, 401)
W = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()
THETA = np.array([-0.6, 0.5, 0.8, 1.2, 0.7])
COV = 0.002 * (np.eye(5) + 0.3)
PEOPLE = pandas.DataFrame(
    {"x": np.arange(12) / 4, "arm": ["q", "p"] * 6, "site": [10, 9, 9] * 4, "n": range(1, 13)}
)
X, Q = PEOPLE["x"].to_numpy(), (PEOPLE["arm"] == "q").to_numpy()
ROW = {"x": 2, "arm": "q"}


def fit_of(link, family, **design):
    laws = [mg.Normal("room", sd="t"), mg.Normal("school", sd="s")]
    model = mg.GLMM("a + c*x + d*`arm[q]` + school + room", link=link, family=family, random=laws)
    return mg.Fit(model, dict(zip("acdst", THETA, strict=True)), COV, levels={"arm": ["q", "p"]}, **design)


RISK, COUNTS = fit_of("logit", "bernoulli"), fit_of("log", "poisson", nested={"room": "school"})


def eta(t, x=2, q=1):
    return t[0] + t[1] * np.asarray(x) + t[2] * np.asarray(q)


def sd(t):
    return np.hypot(t[3], t[4])


def risk(t, x=2, q=1, f=expit):
    return f(eta(t, x, q)[..., None] + sd(t) * Z) @ W


def variances(t, x=2, q=1):
    """Of a count: between schools, between rooms within them, and within rooms."""
    mean = np.exp(eta(t, x, q) + sd(t) ** 2 / 2)
    school, both = (mean**2 * np.expm1(own**2) for own in (t[3], sd(t)))
    return np.array([school, both - school, mean])


def marginal_coefficients(t):
    design, root = np.column_stack([np.ones(12), Q, X]), np.sqrt(PEOPLE["n"].to_numpy())
    return np.linalg.lstsq(design * root[:, None], logit(risk(t, X, Q)) * root)[0]


QUESTIONS = {
    "zeros": (
        lambda: COUNTS.predict(ROW, quantity="probability(0.0)"),
        lambda t: risk(t, f=lambda e: np.exp(-np.exp(e))),
    ),
    "zeros at b = 0": (
        lambda: COUNTS.predict(ROW, quantity="probability(0)", target="zero"),
        lambda t: np.exp(-np.exp(eta(t))),
    ),
    "median odds ratio": (
        lambda: RISK.predict(quantity="median_odds_ratio(school)"),
        lambda t: np.exp(np.sqrt(2) * t[3] * stats.norm.ppf(0.75)),
    ),
    "quantile": (
        lambda: RISK.predict(ROW, quantity="mean_quantile(0.9)"),
        lambda t: expit(eta(t) + sd(t) * stats.norm.ppf(0.9)),
    ),
    "gap": (lambda: RISK.predict(ROW, quantity="gap"), lambda t: risk(t) - expit(eta(t))),
    "shares": (
        lambda: COUNTS.predict(ROW, quantity="variance_shares"),
        lambda t: variances(t) / variances(t).sum(),
    ),
    "one share": (
        lambda: COUNTS.predict(ROW, quantity="variance_shares[room]"),
        lambda t: variances(t)[1] / variances(t).sum(),
    ),
    "nested icc": (
        lambda: COUNTS.predict_icc(ROW, shared="room"),
        lambda t: 1 - variances(t)[2] / variances(t).sum(),
    ),
    "icc of a population": (
        lambda: COUNTS.predict_icc(over=PEOPLE, shared="school"),
        lambda t: variances(t, X, Q)[0].sum() / variances(t, X, Q).sum(),
    ),
    "marginal coefficients": (
        lambda: (
            RISK.predict(PEOPLE, quantity="marginal_coefficients", weights="n")
            .sort_values("term")
            .iloc[[1, 0, 2]]
        ),
        marginal_coefficients,
    ),
    "contrast as text": (
        lambda: RISK.predict({"x": 2}, quantity="log_odds_ratio({arm: q}, {arm: p})"),
        lambda t: logit(risk(t)) - logit(risk(t, q=0)),
    ),
    "subgroups": (
        lambda: RISK.predict(over=PEOPLE, by=["arm", "site"], weights="n"),
        lambda t: np.array(
            [
                np.average(risk(t, X, Q), weights=PEOPLE["n"] * (q == Q) * (PEOPLE["site"] == site))
                for q in (True, False)
                for site in (9, 10)
            ]
        ),
    ),
    "effect in each arm": (
        lambda: RISK.predict_contrast({"arm": "q"}, {"arm": "p"}, PEOPLE, by="arm"),
        lambda t: np.array([(risk(t, X[own]) - risk(t, X[own], 0)).mean() for own in (Q, ~Q)]),
    ),
    "shifts": (
        lambda: RISK.predict({"x": ["x + 5", 1, "2*x"]}, over=PEOPLE),
        lambda t: np.array([risk(t, x, Q).mean() for x in (X + 5, 1, 2 * X)]),
    ),
    "shift of rows": (
        lambda: RISK.predict_contrast({"x": "x + 1"}, {"x": "x"}, PEOPLE, kind="ratio"),
        lambda t: risk(t, X + 1, Q) / risk(t, X, Q),
    ),
    "shift that reads a changed covariate": (
        lambda: RISK.predict_contrast({"x": "x + `arm[q]`", "arm": "p"}, {"x": 0}, over=PEOPLE),
        lambda t: risk(t, X + Q, 0).mean() - risk(t, 0, Q).mean(),
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_estimate_and_standard_error(name):
    ask, truth = QUESTIONS[name]
    gradient = np.array([np.atleast_1d(truth(THETA + h) - truth(THETA - h)) / 2e-5 for h in 1e-5 * np.eye(5)])
    table = ask()
    np.testing.assert_allclose(table["estimate"], truth(THETA), rtol=1e-10)
    np.testing.assert_allclose(table["se"], np.sqrt((gradient * (COV @ gradient)).sum(axis=0)), rtol=1e-6)


def test_categories_have_their_own_labels(stored):
    fit, row = stored("wine-v2"), {"temp": "warm", "contact": "no"}
    *cuts, warm, _, s = fit.estimates.values()
    below = expit(np.array(cuts)[:, None] - warm + s * Z) @ W
    table = fit.predict(row, quantity="probability")
    assert list(table["category"]) == list("12345")
    np.testing.assert_allclose(table["estimate"], np.diff(below, prepend=0, append=1), rtol=1e-10)
    for text in ("probability(2)", "probability('3')"):
        one = fit.predict(row, quantity=text).iloc[0]
        assert one["estimate"] == pytest.approx(below[2] - below[1]) and 'is "3"' in one["quantity"]
    assert fit.cumulative_probability("2").evaluate(row) == pytest.approx(below[1])


@pytest.mark.parametrize(
    ("response", "undo"),
    [
        ("log(y)", np.exp),
        ("np.log1p(y)", np.expm1),
        ("log10(y/60)", lambda z: 60 * 10**z),
        ("I(log2(2*y + 0.5))", lambda z: (2**z - 0.5) / 2),
        ("sqrt(y)", np.square),
    ],
)
def test_backtransform(response, undo):
    fit = fit_of("identity", mg.families.Gaussian("0.4"), response=response)
    y = undo(eta(THETA) + np.hypot(sd(THETA), 0.4) * 2 * Z)
    weights = stats.norm.pdf(2 * Z) / stats.norm.pdf(2 * Z).sum()
    table = fit.predict(ROW, backtransform=True)
    assert table["estimate"][0] == pytest.approx(y @ weights, rel=1e-10)
    spread = fit.predict(ROW, quantity="variance", backtransform=True)["estimate"][0]
    assert spread == pytest.approx(y**2 @ weights - (y @ weights) ** 2, rel=1e-9)
    assert (table["response"][0], fit.predict(ROW)["response"][0]) == ("y", response)


@pytest.mark.parametrize(
    "response", ["y", "log(y/n)", "y + log(y)", "log(log(y))", "log(y^2 + 1)", "rank(y)", None]
)
def test_other_responses_are_not_backtransformed(response):
    with pytest.raises(mg.ModelError, match="backtransform"):
        fit_of("identity", mg.families.Gaussian(1), response=response).predict(ROW, backtransform=True)


def test_an_effect_of_single_rows_is_never_shared():
    fit = fit_of("log", "poisson", groups={"visit": "room"}, per_row="visit")
    want = variances(THETA)[0] / variances(THETA).sum()
    assert [fit.predict_icc(ROW)["estimate"][0], fit.icc().evaluate(ROW)] == pytest.approx([want] * 2)
    with pytest.raises(mg.ModelError, match="visit has one level for each row"):
        fit.predict_icc(ROW, shared="room")
    with pytest.raises(mg.ModelError, match="room is nested in school"):
        COUNTS.variance_shares(["room", "school"])


def test_methods_take_levels_and_raw_data():
    assert RISK.mean().evaluate({"x": 2, "arm": ["q", "p"]}) == pytest.approx(risk(THETA, 2, [1, 0]))
    assert float(RISK.mean().reference(ROW, 10)) == pytest.approx(risk(THETA))
    assert RISK.subs({"arm": "p"}).mean().evaluate({"x": 2}) == pytest.approx(risk(THETA, q=0))
    difference = RISK.difference({"arm": "q"}, {"arm": "p"}, over=PEOPLE).evaluate()
    assert difference == pytest.approx((risk(THETA, X) - risk(THETA, X, 0)).mean())
    found = RISK.marginal_coefficients(PEOPLE, weights="n")
    assert found["x"].evaluate() == pytest.approx(marginal_coefficients(THETA)[2])
    assert COUNTS.marginal_coefficients(["x", "arm"])["`arm[q]`"].evaluate() == pytest.approx(0.8)
    with pytest.raises(mg.ModelError, match="unknown level of arm 'r'"):
        RISK.mean().evaluate({"x": 2, "arm": "r"})


def test_a_fit_has_every_method_of_a_model_with_its_signature():
    for name, method in inspect.getmembers(mg.GLMM, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.signature(getattr(mg.Fit, name)) == inspect.signature(method)


def test_the_methods_paragraph(stored):
    text = stored("sleepstudy-v2").predict(over={"phase": ["early", "late"]}, backtransform=True).methods()
    for words in [
        "lme4 2.0.6, restricted",
        "population-averaged",
        "over 2 rows",
        "scale of Reaction",
        "Satterthwaite",
    ]:
        assert words in text
    text = stored("cbpp-v2").predict({"period": [1, 2]}, target="zero", contrasts="pairwise").methods()
    for words in ["binomial", "all zero", "normal (z)", "not adjusted"]:
        assert words in text


def test_print_shows_standard_deviations_and_correlations():
    law = mg.Normal(["u", "w"], cov=[["chol_1^2", "chol_1*chol_2"], ["chol_1*chol_2", "chol_2^2 + chol_3^2"]])
    model = mg.GLMM("u + w*x", link="log", family="poisson", random=law)
    lines = repr(mg.Fit(model, {"chol_1": -2, "chol_2": 3, "chol_3": 4}, 0.01 * np.eye(3))).splitlines()
    assert [line.split()[-3:] for line in lines[1:4]] == [
        ["2", "(se", "0.1)"],
        ["5", "(se", "0.1)"],
        ["-0.6", "(se", "0.016)"],
    ]


def test_errors_do_not_name_internal_symbols():
    with pytest.raises(mg.DivergentError, match="fixed predictor") as caught:
        fit_of("inverse", mg.families.Gamma(2)).predict(ROW)
    assert not {"eta", "v", "u"} & set(str(caught.value).replace("(", " ").split())


def test_other_frames_and_whole_floats():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(PEOPLE.to_dict("list")).with_columns(polars.col("arm").cast(polars.Categorical))
    theirs = RISK.predict(over=frame, by="arm", method="simulation", draws=200.0, seed=1.0)
    assert theirs.equals(RISK.predict(over=PEOPLE, by="arm", method="simulation", draws=200, seed=1))
    assert RISK.average(RISK.mean(), frame).evaluate() == pytest.approx(risk(THETA, X, Q).mean())


def test_draws_from_xarray():
    xarray = pytest.importorskip("xarray")
    rng = np.random.default_rng(0)
    beta, s = rng.normal(size=(2, 30, 2)), rng.gamma(4, 0.2, (2, 30))
    variables = {"beta": (("chain", "draw", "term"), beta), "s": (("chain", "draw"), s)}
    posterior = xarray.Dataset(variables, {"term": ["one", "x"]})
    model = mg.GLMM(
        "`beta[one]` + `beta[x]`*x + b", link="log", family="poisson", random=mg.Normal("b", sd="s")
    )
    for draws in (
        posterior,
        xarray.DataTree.from_dict({"posterior": posterior}),
        posterior.stack(sample=("chain", "draw")),
    ):
        table = mg.Fit(model, draws=draws).predict({"x": 2})
        np.testing.assert_allclose(table.draws[:, 0], np.exp(beta @ [1, 2] + s**2 / 2).ravel())
