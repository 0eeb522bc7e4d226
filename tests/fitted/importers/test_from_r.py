"""Fits from real R, against what R itself says about new rows. One R process makes them all."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import marginalize as mg
from marginalize.fitted.importers.r import exporter_source

pandas = pytest.importorskip("pandas")
SCRIPT = Path(__file__).with_name("fits.R")
CASES = re.findall(r'^case\("([^"]+)"', SCRIPT.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    probe = ["Rscript", "-e", "stopifnot(c('lme4', 'glmmTMB') %in% .packages(TRUE))"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Rscript with lme4 and glmmTMB")
    made = tmp_path_factory.mktemp("r")
    (made / "exporter.R").write_text(exporter_source(), "utf-8")
    run = subprocess.run(["Rscript", SCRIPT, made / "exporter.R", made], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return made


def predicted(folder, name, **options):
    return mg.read_fit(folder / f"{name}.json").predict(folder / "new.csv", **options)


@pytest.mark.parametrize("name", CASES)
def test_means_agree_with_r(folder, name):
    fit, want = mg.read_fit(folder / f"{name}.json"), pandas.read_csv(folder / f"{name}.csv")
    table = fit.predict(folder / "new.csv")
    np.testing.assert_allclose(table["estimate"], want["mean"], rtol=1e-9, atol=1e-11)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    if want["se"].notna().all():
        np.testing.assert_allclose(table["se"], want["se"], rtol=1e-4)
    if fit.model.family.name == "Gaussian":
        icc = fit.predict_icc(folder / "new.csv", method="plug-in")["estimate"]
        np.testing.assert_allclose(
            icc, want["variance"] / (want["variance"] + want["sigma"] ** 2), 1e-9, 1e-14
        )


def test_lmer_covariance_agrees_with_glmmtmb(folder):
    """The exporter differentiates lmer's deviance itself; glmmTMB has automatic derivatives."""
    for ours, theirs in [("lmer-ml", "tmb-ml"), ("slopes", "tmb-reml")]:
        a, b = (
            mg.read_fit(folder / f"{name}.json").predict_icc(folder / "new.csv") for name in (ours, theirs)
        )
        np.testing.assert_allclose(a["se"], b["se"], rtol=0.01)


def test_a_hessian_that_glmer_left_out_is_computed(folder):
    ours, stored = (predicted(folder, name)["se"] for name in ("no-derivatives", "cloglog"))
    np.testing.assert_allclose(ours, stored, rtol=0.01)


def test_profiled_coefficients_get_the_uncertainty_of_theta(folder):
    """With counts this large, nAGQ = 0 and the Laplace fit, whose Hessian is lme4's own, nearly coincide."""
    ours, stored = (predicted(folder, name)["se"] for name in ("profiled", "laplace"))
    np.testing.assert_allclose(ours, stored, rtol=0.03)


@pytest.mark.parametrize("name", ["tmb-no-zeros", "tmb-no-dispersion"])
@pytest.mark.parametrize("method", ["delta", "simulation"])
def test_a_part_that_has_vanished_leaves_the_poisson_intervals(folder, name, method):
    ours, plain = (predicted(folder, own, method=method) for own in (name, "tmb-poisson"))
    np.testing.assert_allclose(ours[["lower", "upper"]], plain[["lower", "upper"]], rtol=0.02)


def test_a_family_of_which_only_the_mean_is_exported_has_no_icc(folder):
    with pytest.raises(mg.ModelError, match="only the mean"):
        mg.read_fit(folder / "tmb-t.json").predict_icc({"x": 1})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("weights", "prior weights"),
        ("tmb-weights", "prior weights"),
        ("betabinomial", "overdispersion"),
        ("trials", "trials="),
        ("tmb-trials", "trials="),
    ],
)
def test_no_bootstrap_from_less_than_the_fitted_law(folder, name, words):
    with pytest.raises(mg.ModelError, match=words):
        mg.read_fit(folder / f"{name}.json").bootstrap(folder / "data.csv", response="b", group="g", draws=2)


def test_the_file_holds_no_row_of_the_data_and_no_cluster_label(folder):
    text, data = (folder / "private.json").read_text(), pandas.read_csv(folder / "data.csv")
    assert "patient-" not in text
    covariates = json.loads(text)["covariates"]
    assert covariates == json.loads((folder / "repaired.json").read_text())["covariates"]
    for covariate in covariates:
        if "range" in covariate:
            inner = np.setdiff1d(covariate["check"], covariate["range"])
            assert not np.isclose(inner[:, None], data[covariate["name"]].to_numpy(), 0, 1e-9).any()


@pytest.mark.parametrize("name", ["singular", "singular-slope"])
@pytest.mark.parametrize("method", ["delta", "simulation"])
def test_singular_fits_give_numbers(folder, name, method):
    fit = mg.read_fit(folder / f"{name}.json")
    for table in (fit.predict({"x": [1, 2]}, method=method), fit.predict_icc({"x": [1, 2]}, method=method)):
        assert np.isfinite(table[["estimate", "se", "lower", "upper"]].to_numpy()).all()
    assert table["upper"].min() > 0
    assert ("singular" in table["uncertainty"][0]) == (method == "delta")


def test_fits_without_weights_omit_nothing(folder):
    assert [name for name in CASES if json.loads((folder / f"{name}.json").read_text())["omits"]] == []


def test_a_mapped_parameter_is_reported(folder):
    assert "treated as known: sd_g" in predicted(folder, "tmb-mapped")["uncertainty"][0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("function", "rank(x)"),
        ("equal-cuts", "cut(x, 3)"),
        ("labels", "every label of patient"),
        ("dollar", "d$x"),
        ("structure", "toep()"),
        ("class", "got lm"),
        ("changed", "the column log(x)"),
    ],
)
def test_refusals_name_the_term_and_write_nothing(folder, name, words):
    assert words in (folder / f"{name}.txt").read_text()
    assert not (folder / f"{name}.json").exists()


def test_the_original_data_and_units_can_be_passed(folder):
    assert predicted(folder, "original")["units"][0] == "mm"


def test_rows_that_r_cannot_predict_are_refused(folder):
    fit = mg.read_fit(folder / "empty-cell.json")
    assert len(fit.predict({"f": ["a", "c"], "s": ["v", "u"]})) == 2
    with pytest.raises(mg.ModelError, match=r"row 2 is not estimable.*fc:sv"):
        fit.predict({"f": ["a", "c"], "s": "v"})
    with pytest.raises(mg.ModelError, match=r"not estimable.*cut"):
        mg.read_fit(folder / "made-factors.json").predict({"wave": 1, "f": "a", "o": "lo", "x": 0})


def test_slopes_of_splines_at_and_between_knots(folder):
    fit = mg.read_fit(folder / "splines.json")
    x = np.arange(3, 44) / 10  # holds every knot
    rows = {"s": "v", "year": 2000}
    up, down = (fit.predict({**rows, "x": x + h}, method="plug-in")["estimate"] for h in (1e-6, -1e-6))
    np.testing.assert_allclose(
        fit.predict_slope("x", {**rows, "x": x})["estimate"], (up - down) / 2e-6, atol=1e-5
    )


@pytest.mark.parametrize("x", [1.1, 2, 3])
def test_no_slope_at_a_step_or_kink(folder, x):
    fit, rows = mg.read_fit(folder / "transforms.json"), {"year": 2000, "my z": 0, "s": "u"}
    assert len(fit.predict_slope("x", {**rows, "x": x + 1e-6})) == 1
    with pytest.raises(mg.ModelError, match=f"step or a kink at x = {x}"):
        fit.predict_slope("x", {**rows, "x": x})
