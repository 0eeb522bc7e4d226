"""Figures draw what the tables hold."""

import numpy as np
import pytest
from scipy.special import expit, ndtri

import marginalize as mg

pandas = pytest.importorskip("pandas")


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def test_the_plot_draws_what_the_tables_hold(toenail, pyplot):
    figure = toenail.plot("time", by="treatment", span=(0, 24), clusters=2)
    panel = figure.axes[0]
    population, zero, *clusters = (line.get_ydata()[0] for line in panel.lines)
    assert (round(population, 3), round(zero, 3)) == (0.356, 0.166)
    np.testing.assert_allclose(sorted(clusters), expit(-1.61464 + 4.00046 * ndtri([0.25, 0.75])), rtol=1e-4)
    (shade,) = panel.patches
    assert (shade.get_x(), shade.get_width()) == (18.5, 5.5)
    assert [own.get_title() for own in figure.axes] == ["treatment = itraconazole", "treatment = terbinafine"]
    assert "95% pointwise intervals" in [text.get_text() for text in figure.legends[0].texts]


def test_a_failed_plot_leaves_no_figure(toenail, pyplot):
    with pytest.raises(mg.ModelError, match="missing the column treatment"):
        toenail.plot("time")
    assert not pyplot.get_fignums()


def labelled(axes, label):
    return [line for line in axes.lines if line.get_label() == label]


def test_a_factor_with_observed_means(stored, data_folder, pyplot):
    fit, data = stored("cbpp-v2"), pandas.read_csv(data_folder / "cbpp.csv")
    (axes,) = fit.plot("period", data=data).axes
    table, totals = fit.predict({"period": list("1234")}), data.groupby("period").sum()
    assert [label.get_text() for label in axes.get_xticklabels()] == list("1234")
    np.testing.assert_allclose(labelled(axes, "population-averaged")[0].get_ydata(), table["estimate"])
    np.testing.assert_allclose([bar[1, 1] for bar in axes.collections[0].get_segments()], table["upper"])
    np.testing.assert_allclose(
        labelled(axes, "observed means")[0].get_ydata(), totals["incidence"] / totals["size"]
    )


def test_overlaid_arms_have_their_own_observed_means(toenail, data_folder, pyplot):
    data = pandas.read_csv(data_folder.parent / "toenail.csv").assign(time=lambda own: own["time"] // 4)
    (axes,) = toenail.plot("time", by="treatment", overlay=True, data=data).axes
    want = (data["outcome"] == "moderate or severe").groupby([data["treatment"], data["time"]]).mean()
    np.testing.assert_allclose(
        np.hstack([line.get_ydata() for line in labelled(axes, "observed means")]), want
    )
    assert len(labelled(axes, "treatment = terbinafine")) == 1


def test_a_contrast_curve(toenail, pyplot):
    sides = {"treatment": "terbinafine"}, {"treatment": "itraconazole"}
    (axes,) = toenail.plot("time", contrast=sides, kind="ratio", span=(0, 12)).axes
    want = toenail.predict_contrast(*sides, {"time": 12}, kind="ratio").iloc[0]
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(want["estimate"])
    assert np.isclose(axes.collections[0].get_paths()[0].vertices, [12, want["upper"]]).all(axis=1).any()


def test_several_and_numeric_columns_make_panels_that_clusters_do_not_stretch(pyplot):
    model = mg.GLMM("a*x + c*z + `f[q]` + b", link="log", family="poisson", random=mg.Normal("b", sd=1))
    fit = mg.Fit(model, {"a": 1, "c": 0.1}, levels={"f": ["p", "q"]}, ranges={"x": (0, 1), "z": (0, 4)})
    figure = fit.plot("x", by=["z", "f"], overlay="f", clusters=20)
    assert [axes.get_title() for axes in figure.axes] == ["z = 0", "z = 2", "z = 4"]
    assert figure.axes[0].get_ylim()[1] < 1.1 * np.exp(1 + 0.4 + 1 + 0.5)
