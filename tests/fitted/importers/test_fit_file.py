"""The fit file: every version stays readable, and a damaged file gives the package's own error."""

import contextlib
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marginalize as mg

pytest.importorskip("pandas")


def places(node, path=()):
    children = (
        node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ()
    )
    return [found for key, child in children for found in [(*path, key), *places(child, (*path, key))]]


def edited(original, folder, path, value):
    content = node = json.loads(original.read_text())
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    (folder / "fit.json").write_text(json.dumps(content))
    return folder / "fit.json"


def test_version_1(toenail):
    assert toenail.estimates["sd_patientID"] == 4.0004619287903243
    assert toenail.levels == {"treatment": ("itraconazole", "terbinafine")}
    assert (toenail.ranges, toenail.covariates) == ({"time": (0, 18.5)}, ("time", "treatment"))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("version",), 3, "version 3 of the fit format"),
        (("format",), "other", "not a fit file"),
        (("predictors", "mean", 2, "column"), "time*1.000001", "the column time does not reproduce"),
        (("predictors", "mean", 2, "column"), "__import__('os')", r"mean\[2\].column"),
        (("predictors", "mean", 2, "check"), [None] * 7, "the column time does not reproduce"),
        (("effects", 0, "covariance"), [["sd_patientID"]], "covariance of b_patientID does not reproduce"),
        (("link", "name"), "probit", "the link probit does not reproduce"),
        (("family", "name"), "zipf", "unknown family"),
        (("parameters", "estimates", 1), None, "parameters.estimates"),
        (("parameters", "covariance", 0, 0), -1, "negative"),
        (("covariates",), None, "covariates is missing"),
    ],
)
def test_damage_is_named(toenail_file, tmp_path, path, value, words):
    with pytest.raises(mg.ModelError, match=words):
        mg.read_fit(edited(toenail_file, tmp_path, path, value))


@pytest.mark.parametrize("text", ["", "{", "[" * 100_000, "time,x\n1,2\n", "[1]"], ids=range(5))
def test_other_files_are_refused(tmp_path, text):
    (tmp_path / "fit.json").write_text(text)
    with pytest.raises(mg.ModelError):
        mg.read_fit(tmp_path / "fit.json")


WORDS = st.sampled_from(
    ["time", "b_patientID", "sd_patientID", "1/0", "log(time)", "1e999", "poisson", "custom", ""]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.data())
def test_any_edit_gives_a_table_or_our_error(toenail_file, tmp_path_factory, data):
    path = data.draw(st.sampled_from(places(json.loads(toenail_file.read_text()))))
    file = edited(toenail_file, tmp_path_factory.getbasetemp(), path, data.draw(VALUES))
    try:
        table = mg.read_fit(file).predict({"time": 1, "treatment": "terbinafine"})
    except mg.MarginalizeError:
        return
    assert table.select_dtypes(float).notna().all().all()


def test_version_2(stored):
    fit = stored("sleepstudy-v2")
    assert (fit.response, dict(fit.grouping.factors)) == ("log(Reaction)", {"Subject": ("b_Subject",)})
    assert fit.estimates["beta_Intercept"] == pytest.approx(5.563793798)
    assert list(fit.cov_derivatives) == ["sd_Subject", "sigma"]
    assert stored("wine-v2").categories == ("1", "2", "3", "4", "5")


def test_version_1_takes_the_response_and_the_nesting_from_its_formula(toenail_file, toenail, tmp_path):
    assert toenail.response == 'I(outcome == "moderate or severe")'
    content = json.loads(toenail_file.read_text())
    content["effects"].append({**content["effects"][0], "group": "nail:patientID", "names": ["b_nail"]})
    content["predictors"]["mean"].append({**content["predictors"]["mean"][-1], "multiplier": "b_nail"})
    (tmp_path / "fit.json").write_text(json.dumps(content))
    table = mg.read_fit(tmp_path / "fit.json").predict_icc(shared="nail:patientID", scale="latent")
    assert table["estimate"][0] == pytest.approx(1 / (1 + math.pi**2 / 6 / 4.0004619287903243**2))
    assert "export the fit again" in table["uncertainty"][0]


def test_glmer_with_an_estimated_scale_gives_only_single_clusters(stored):
    fit, row = stored("glmer-gamma-v1"), {"x": 0}
    want = pytest.approx(math.exp(fit.estimates["beta_Intercept"]))
    assert fit.predict(row, target="zero")["estimate"][0] == want
    assert fit.mean_at_zero().evaluate(row) == want
    refused = [
        fit.mean,
        fit.icc,
        lambda: fit.simulate(3, row),
        lambda: fit.predict(row),
        lambda: fit.predict_icc(row),
    ]
    for ask in [*refused, lambda: fit.bootstrap({}, response="y", group="g")]:
        with pytest.raises(
            mg.ModelError, match=r'glmmTMB\(y ~ x \+ \(1 \| g\), data, family = Gamma\(link = "log"\)'
        ):
            ask()


@pytest.mark.parametrize(
    ("name", "rows"), [("sleepstudy-v2", {"phase": "late"}), ("wine-v2", {"temp": "warm", "contact": "no"})]
)
@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.data())
def test_any_edit_of_version_2_gives_a_table_or_our_error(data_folder, tmp_path_factory, name, rows, data):
    original = data_folder / f"{name}.json"
    new = {"response", "groups", "satterthwaite", "family"}
    path = data.draw(
        st.sampled_from([own for own in places(json.loads(original.read_text())) if new & set(own)])
    )
    file = edited(original, tmp_path_factory.getbasetemp(), path, data.draw(VALUES))
    with contextlib.suppress(mg.MarginalizeError):
        assert mg.read_fit(file).predict(rows).select_dtypes(float).notna().all().all()
