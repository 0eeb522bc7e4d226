"""The commands that take a fit."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import marginalize as mg
from marginalize.cli.main import main

pytest.importorskip("pandas")


DATA = Path(__file__).parents[1] / "data" / "fitted"


@pytest.fixture
def toenail_file():
    return DATA / "toenail-v1.json"


@pytest.fixture
def toenail(toenail_file):
    return mg.read_fit(toenail_file)


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def test_text_and_picture(toenail_file, tmp_path, capsys, pyplot):
    contrast = ["--contrast", "treatment=terbinafine", "--against", "treatment=itraconazole"]
    assert main(["predict", str(toenail_file), "--at", "time=12", *contrast]) == 0
    out = capsys.readouterr().out
    assert "-0.04277" in out and "target: population-averaged" in out
    plot = ["--plot", "time", "--at", "treatment=terbinafine", "-o", str(tmp_path / "curve.png")]
    assert main(["predict", str(toenail_file), *plot]) == 0
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_rows_from_a_spreadsheet_come_back_as_text(toenail_file, toenail, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("\ufeffid;Time\r\n007;0,5\r\n=1+1;20\r\n", "utf-8")
    arguments = [
        "--rows",
        str(tmp_path / "new.csv"),
        "--at",
        "treatment=terbinafine",
        "--slope",
        "time",
        "--csv",
    ]
    assert main(["predict", str(toenail_file), *arguments]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["id"], row["extrapolation"]) for row in rows] == [("007", "False"), ("'=1+1", "True")]
    want = toenail.slope("time").evaluate(toenail.encode({"time": [0.5, 20], "treatment": "terbinafine"}))
    np.testing.assert_allclose([float(row["estimate"]) for row in rows], want, rtol=1e-12)


def test_a_model_file_with_draws(tmp_path, capsys):
    model = (
        'version = 1\npredictor = "a + b"\nlink = "log"\nfamily = "poisson"\nrandom = "b ~ Normal(var=v)"\n'
    )
    (tmp_path / "model.toml").write_text(model)
    (tmp_path / "draws.csv").write_text("a,v\n" + "".join(f"{k / 40},2\n" for k in range(41)))
    assert main(["predict", str(tmp_path / "model.toml"), "--draws", str(tmp_path / "draws.csv")]) == 0
    assert f"{np.exp(1.5):.6g}" in capsys.readouterr().out


def test_points_may_be_fractions_and_roots(toenail_file, toenail, capsys):
    at = ["--at", "time=1/3,sqrt(2)", "--at", "treatment=terbinafine", "--effect", "b_patientID=1/2"]
    assert main(["predict", str(toenail_file), *at, "--csv"]) == 0
    got = [float(row["estimate"]) for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    _, a, drug, time, both = toenail.estimates.values()
    np.testing.assert_allclose(got, expit(a + drug + 0.5 + (time + both) * np.array([1 / 3, 2**0.5])), 1e-13)


def test_a_model_files_own_points_and_units(tmp_path, capsys):
    (tmp_path / "model.toml").write_text(
        'version = 1\npredictor = "a*x + b"\nlink = "log"\nfamily = "poisson"\nrandom = "b ~ Normal(var=2)"\n'
        '[values]\na = 0.5\n[at]\nx = [0, 2]\n[units]\nvalue = "visits"\n'
    )
    assert main(["predict", str(tmp_path / "model.toml"), "--csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    np.testing.assert_allclose([float(row["estimate"]) for row in rows], np.exp([1, 2]), rtol=1e-13)
    assert rows[0]["units"] == "visits"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--at", "time=1", "--at", "treatment=x"], "itraconazole, terbinafine"),
        (["--at", "tme=1"], "did you mean 'time'"),
        (["--contrast", "time=1"], "both sides"),
        (["--plot", "time"], ".png"),
        (["-o", "{fit}"], "is an input"),
    ],
)
def test_mistakes_give_one_line(toenail_file, tmp_path, capsys, arguments, words):
    (fit := tmp_path / "fit.json").write_bytes(toenail_file.read_bytes())
    assert main(["predict", str(fit), *(word.format(fit=fit) for word in arguments)]) == 2
    error = capsys.readouterr().err
    assert words in error and error.count("\n") == 1


def test_the_exporter_is_printed(capsys):
    assert main(["r-exporter"]) == 0
    assert "write_fit <- " in capsys.readouterr().out


def table_of(capsys, *arguments):
    assert main(["predict", *map(str, arguments), "--csv"]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_contrasts_subgroups_and_quantities(toenail_file, toenail, capsys):
    people = DATA.parent / "toenail.csv"
    words = ["--over", people, "--by", "treatment", "--at", "time=time,time+1", "--contrasts", "1,-1,-1,1"]
    (row,) = table_of(capsys, toenail_file, *words)
    want = toenail.predict_contrast({"time": "time + 1"}, {"time": "time"}, over=people, by="treatment")
    assert float(row["estimate"].lstrip("'")) == pytest.approx(np.diff(want["estimate"])[0])
    rows = table_of(
        capsys, DATA / "wine-v2.json", "--at", "temp=warm", "--at", "contact=no", "--quantity", "probability"
    )
    assert [row["category"] for row in rows] == list("12345")
    assert sum(float(row["estimate"]) for row in rows) == pytest.approx(1)
    (row,) = table_of(capsys, DATA / "cbpp-v2.json", "--icc", "latent", "--shared", "herd")
    assert float(row["estimate"]) == pytest.approx(0.412254 / (0.412254 + np.pi**2 / 3), rel=1e-5)


def test_the_methods_paragraph(capsys):
    assert (
        main(
            [
                "predict",
                str(DATA / "sleepstudy-v2.json"),
                "--at",
                "phase=late",
                "--backtransform",
                "--methods",
            ]
        )
        == 0
    )
    assert "on the scale of Reaction" in capsys.readouterr().out


def test_derive_latex_and_code_take_a_fit_file(toenail_file, toenail, capsys):
    assert main(["derive", str(toenail_file), "--quantity", "median_odds_ratio(patientID)"]) == 0
    assert "sd_patientID" in capsys.readouterr().out
    assert main(["latex", str(DATA / "sleepstudy-v2.json"), "--form", "document", "--at", "phase=late"]) == 0
    assert "5.785745954" in capsys.readouterr().out  # as emmeans gives it
    words = ["--set", "treatment=terbinafine", "--over", "time=0:12", "--name", "risk"]
    assert main(["code", str(toenail_file), *words]) == 0
    exec(capsys.readouterr().out, names := {})
    want = toenail.predict({"time": 3, "treatment": "terbinafine"})["estimate"][0]
    assert names["risk"](3) == pytest.approx(want, rel=1e-9)
    for words in ([str(DATA / "glmer-gamma-v1.json")], [str(toenail_file), "--link", "probit"]):
        assert main(["derive", *words]) == 2
