"""Fits from statsmodels, against its own predictions and reported variances."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

import marginalize as mg

sm = pytest.importorskip("statsmodels.api")
pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    g, h = np.arange(240) % 20, np.arange(240) // 80
    x = rng.uniform(1, 4, 240)
    eta = (
        0.4 * x
        - 1
        + rng.normal(size=20)[g]
        + 0.5 * rng.normal(size=20)[g] * x
        + rng.normal(size=(20, 3))[g, h]
    )
    f = rng.choice(["(0, 5]", "a:b", "c"], 240)
    y = 10 * (eta + rng.normal(size=240))
    return pandas.DataFrame(
        {"g": g, "h": h, "x": x, "f": f, "y": y, "hit": 1 * (rng.random(240) < expit(eta))}
    )


@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_formulas(data, engine, monkeypatch):
    pytest.importorskip(engine)
    monkeypatch.setattr(pytest.importorskip("statsmodels.formula").options, "formula_engine", engine)
    formula = "y ~ C(f, Sum) * np.log(x) + I(center(x) ** 2) + C(h) + C(f, Sum):I(x > 2.5) + scale(x)"
    if engine == "formulaic":
        formula = "y ~ C(f, contr.sum) * np.log(x) + I(center(x) ** 2) + C(h) + I(scale(x) ** 3)"
    result = sm.MixedLM.from_formula(formula, data, groups="g").fit()
    new = data.iloc[:9].assign(x=np.linspace(0.5, 3, 9))
    table = mg.Fit.from_statsmodels(result).predict(new)
    np.testing.assert_allclose(table["estimate"], result.predict(new), rtol=1e-10)
    assert list(table["extrapolation"]) == list(new["x"] < data["x"].min())


def test_slopes_and_components_are_on_the_scale_of_the_response(data):
    result = sm.MixedLM.from_formula(
        "y ~ x", data, groups="g", re_formula="x", vc_formula={"h": "0 + C(h)"}
    ).fit()
    fit, z = mg.Fit.from_statsmodels(result), np.array([1, 2.0])
    between = z @ result.cov_re.to_numpy() @ z + result.vcomp[0]
    table = fit.predict_icc({"x": 2})
    np.testing.assert_allclose(table["estimate"], between / (between + result.scale), rtol=1e-12)
    np.testing.assert_allclose(fit.predict({"x": 0})["se"], result.bse_fe.iloc[0], rtol=0.02)
    # The ICC is a function of the ratios to the scale, whose covariance statsmodels does give.
    gradient = np.array([1, 4, 4, 1]) / (1 + between / result.scale) ** 2
    np.testing.assert_allclose(
        table["se"], np.sqrt(gradient @ result.cov_params().to_numpy()[2:, 2:] @ gradient), rtol=0.02
    )


def test_arrays_and_dropped_rows(data):
    exog = sm.add_constant(data[["x"]])
    plain = sm.MixedLM(data["y"], exog, data["g"], exog_re=exog.to_numpy()).fit()
    holed = sm.MixedLM.from_formula(
        "y ~ center(x)", data.assign(y=data["y"].mask(data.index == 4)), groups="g", missing="drop"
    ).fit()
    assert mg.Fit.from_statsmodels(plain).predict({"x": 2})["estimate"][0] == pytest.approx(
        plain.fe_params @ [1, 2]
    )
    new = pandas.DataFrame({"x": [2.0]})
    np.testing.assert_allclose(mg.Fit.from_statsmodels(holed).predict(new)["estimate"], holed.predict(new))


@pytest.mark.parametrize("how", ["fit_map", "fit_vb"])
def test_bayes(data, how):
    components = {"g": "0 + C(g)", "slope": "0 + C(g):x"}
    result = getattr(sm.BinomialBayesMixedGLM.from_formula("hit ~ x", components, data), how)()
    fit = mg.Fit.from_statsmodels(result)
    eta, sd = result.fe_mean @ [1, 2], np.linalg.norm(np.exp(result.vcp_mean) * [1, 2])
    want = integrate.quad(lambda z: expit(eta + sd * z) * stats.norm.pdf(z), -12, 12, epsabs=1e-13)[0]
    table = fit.predict({"x": 2})
    np.testing.assert_allclose(table["estimate"], want, rtol=1e-10)
    if how == "fit_vb":
        assert "lower" not in table and "understate" in table["uncertainty"][0]
    else:
        np.testing.assert_allclose(np.sqrt(np.diag(fit.cov)), [*result.fe_sd, *result.vcp_sd])


def test_refusals(data):
    collinear = sm.MixedLM.from_formula("y ~ x + np.log(x)", data, groups="g").fit()
    collinear.model.exog = collinear.model.exog[:, [0, 1, 1]]  # rounding decides whether such a fit ends
    with pytest.raises(mg.ModelError, match="collinear"):
        mg.Fit.from_statsmodels(collinear)
    with pytest.raises(mg.ModelError, match=r"the term x.rank\(\) cannot"):
        mg.Fit.from_statsmodels(sm.MixedLM.from_formula("y ~ x.rank()", data, groups="g").fit())
    with pytest.raises(mg.ModelError, match="variance component h"):
        mg.Fit.from_statsmodels(
            sm.MixedLM.from_formula("y ~ x", data, groups="g", vc_formula={"h": "C(h)"}).fit()
        )
    with pytest.raises(mg.ModelError, match="expected the result"):
        mg.Fit.from_statsmodels(sm.OLS.from_formula("y ~ x", data).fit())


def test_polynomial_contrasts():
    from statsmodels.formula.api import mixedlm

    rng, rows = np.random.default_rng(0), np.arange(120)
    data = pandas.DataFrame({"g": rows // 10, "dose": rows % 5, "x": rng.normal(size=120)})
    data["y"] = rng.normal(size=12)[data["g"]] + rng.normal(size=120)
    result = mixedlm("y ~ C(dose, Poly)*x", data, groups="g").fit()
    table = mg.Fit.from_statsmodels(result).predict(data)
    assert table["estimate"].to_numpy() == pytest.approx(result.model.exog @ np.asarray(result.fe_params))


@pytest.mark.parametrize("how", ["fit_map", "fit_vb"])
@pytest.mark.parametrize("formula", ["hit ~ x", "hit ~ center(x)"])
def test_scaled_coefficients_are_refused(data, how, formula):
    result = getattr(sm.BinomialBayesMixedGLM.from_formula(formula, {"g": "0 + C(g)"}, data), how)(
        scale_fe=True
    )
    with pytest.raises(mg.ModelError, match="scale_fe=True"):
        mg.Fit.from_statsmodels(result)


def test_the_design_and_the_degrees_of_freedom(data):
    result = sm.MixedLM.from_formula(
        "np.log(y + 200) ~ 1", data, groups="g", re_formula="1", vc_formula={"h": "0 + C(h)"}
    ).fit()
    fit = mg.Fit.from_statsmodels(result)
    assert fit.predict_icc(shared="h")["estimate"][0] == fit.predict_icc()["estimate"][0]
    assert fit.predict()["df"][0] == pytest.approx(19, rel=0.01)  # a balanced design of 20 groups
    total = result.cov_re.iloc[0, 0] + result.vcomp[0] + result.scale
    want = np.exp(result.fe_params.iloc[0] + total / 2) - 200
    assert fit.predict(backtransform=True)["estimate"][0] == pytest.approx(want)
