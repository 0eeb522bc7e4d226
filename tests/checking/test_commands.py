"""`marginalize table` and `marginalize check`, with results from other languages."""

import shutil
import subprocess
import sys

import pytest

import marginalize as mg
from marginalize.checking import check_results
from marginalize.cli.main import main

MODEL = ["mu + b", "--link", "probit", "--family", "bernoulli", "--random", "b ~ Normal(sd=sigma)"]
GRID = ["--over", "mu=-8:8", "--over", "sigma=0:3", "--points", "25"]
PROBIT = mg.expect("Phi(mu + b)", mg.Normal("b", sd="sigma"))
PHI_1 = "0.84134474606854293"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_same_command_same_bytes(tmp_path, monkeypatch):
    assert main(["table", *MODEL, *GRID, "-o", "a.csv"]) == 0
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    subprocess.run([sys.executable, "-m", "marginalize", "table", *MODEL, *GRID, "-o", "b.csv"], check=True)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_a_failed_point_sets_the_status(capsys):
    assert main(["table", *MODEL, "--at", "mu=0,1", "--at", "sigma=-1,0", "-o", "t.json"]) == 1
    assert "sd must not be negative" in capsys.readouterr().err
    table = mg.read_table("t.json")
    assert (len(table.rows), len(table.failed)) == (4, 2)


@needs("Rscript")
def test_results_from_r(capsys):
    main(["table", *MODEL, *GRID, "-o", "t.csv"])
    script = """t <- read.csv("t.csv"); t$mine <- pnorm(t$mu / sqrt(1 + t$sigma^2))
        write.csv(t, "right.csv"); write.csv2(t[c("mu", "sigma", "mine")], "right2.csv")
        t$mine <- pnorm(t$mu / sqrt(1 + t$sigma)); write.csv(t, "wrong.csv")"""
    subprocess.run(["Rscript", "-e", script], check=True)
    for truth in (MODEL, ["--table", "t.csv"]):
        statuses = [
            main(["check", *truth, "--results", f"{name}.csv"]) for name in ("right", "right2", "wrong")
        ]
        assert statuses == [0, 0, 1], capsys.readouterr()


@needs("gcc")
def test_results_from_c(tmp_path, capsys):
    source = r"""#include <math.h>
        #include <stdio.h>
        int main(int count, char **words) {
            puts("mu,sigma,mean");
            for (double mu = -3; mu < 3; mu += 0.7) printf(words[1], mu, 0.3, erfc(-mu / sqrt(2.18)) / 2);
        }"""
    subprocess.run(["gcc", "-xc", "-", "-lm", "-o", "mean"], input=source.encode(), check=True)
    for pattern, status in (("%.17g,%.17g,%.17g\n", 0), ("%g,%g,%g\n", 1)):
        (tmp_path / "c.csv").write_bytes(subprocess.check_output(["./mean", pattern]))
        assert main(["check", *MODEL, "--results", "c.csv"]) == status
    assert "at most 6 digits" in capsys.readouterr().out


@pytest.mark.parametrize("bad", ["NaN", "-nan", "Inf", "NA", "missing", ""])
def test_a_result_that_is_no_number_fails_with_its_input(tmp_path, bad):
    (tmp_path / "r.csv").write_text(f"mu,sigma,y\n1.0,0.0,{PHI_1}\n2.0,1.0e-5,{bad}\n")
    report = check_results("r.csv", PROBIT)
    assert (report.failures, report.worst_point) == (1, {"mu": 2, "sigma": 1e-5})


def test_rows_are_matched_with_the_table(tmp_path):
    table = mg.write_table("t.csv", PROBIT, {"mu": [1, 0], "sigma": [0, 1 / 3]})
    (tmp_path / "r.csv").write_text(f"sigma,mu,y\n0.333333333333333,0,0.5\n0,1,{PHI_1}\n")
    assert check_results("r.csv", table).passed
    (tmp_path / "r.csv").write_text(f"sigma,mu,y\n0,1,{PHI_1}\n")
    assert check_results("r.csv", table).worst(1)[0].problem == "is not in the file"
    (tmp_path / "r.csv").write_text("sigma,mu,y\n0.333333,0,0.5\n")
    with pytest.raises(mg.ModelError, match=r"line 2.*not a row of the table"):
        check_results("r.csv", table)


@pytest.mark.parametrize(
    ("text", "extra", "message"),
    [
        ("mu,y\n1,1\n", [], "no column for sigma"),
        ("mu,sigma,y,z\n1,1,1,1\n", [], "--column"),
        ("mu,sigma,y\n1,1,1\n", ["--column", "mu"], "is an input"),
        ("mu,sigma,y\n1,Inf,1\n", [], "line 2"),
        ("mu,sigma,y\n", [], "no rows"),
        ("mu,sigma,y\n1,1,1\n", ["--table", "t.csv"], "either a model or --table"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(tmp_path, capsys, text, extra, message):
    (tmp_path / "r.csv").write_text(text)
    assert main(["check", *MODEL, "--results", "r.csv", *extra]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
