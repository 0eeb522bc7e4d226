"""The command line, as a user meets it."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from marginalize.cli import curve
from marginalize.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
TOENAIL = ROOT / "examples/toenail.toml"
PROGRAM = [sys.executable, "-m", "marginalize"]
AT_ZERO = ("--at", "x=0")
POISSON = ("--link", "log", "--family", "poisson", "--random", "b ~ Normal(var=2)")


def table(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


def test_the_toenail_curve():
    words = ["curve", "-1.61464 - 0.39083*time + b", "--link", "logit", "--family", "bernoulli"]
    words += ["--random", "b ~ Normal(var=16.0037)", "--at", "time=0,12"]
    header, start, end = table(subprocess.check_output([*PROGRAM, *words], text=True))
    assert header == ["time", "population-averaged mean", "mean at b = 0"]
    assert (start[1], end[1]) == ("0.356079532883232291801421370542", "0.0753160174958482398710694154484")
    assert (round(float(start[2]), 3), round(float(end[2]), 4)) == (0.166, 0.0018)


def test_the_model_file_gives_the_same_curve(cli):
    rows = table(cli("curve", TOENAIL, "--at", "time=12", "--digits", 6, "--given", "b=6.3046").out)
    assert rows[-2:] == [
        ["time (months)", "population-averaged mean", "mean at b = 0", "mean given b = 6.3046"],
        ["12", "0.0753160", "0.00182454", "0.500000"],
    ]


@pytest.mark.parametrize(
    "predictor", ["-x+b", "-1*x+b", "-x + b", "-(x-b)", "-h+b+h-x", "-o+o-x+b", "--x-2*x+b"]
)
def test_a_leading_minus_sign_works_as_typed(cli, predictor):
    for words in ([predictor, *POISSON], [*POISSON, predictor], ["--expect", "exp(-x+b)", *POISSON[-2:]]):
        assert table(cli("curve", *words, "--at", "x=-1", "--digits", 5).out)[1][:2] == ["-1", "7.3891"]


@pytest.mark.parametrize(
    ("more", "value"),
    [
        (("--quantity", "variance", *AT_ZERO), math.e + math.e**4 - math.e**2),
        (("--quantity", "ratio({x: 2}, {x: k})", "--at", "k=1"), math.e),
        (("--quantity", "Slope(x)", *AT_ZERO), math.e),
        (("--family", "nbinom2(size=2)", "--quantity", "within-variance", *AT_ZERO), math.e + math.e**4 / 2),
        (("--zero", "-0.0", "--exposure", "t", "--set", "t=6", *AT_ZERO), 3 * math.e),
    ],
)
def test_quantities_and_families(cli, more, value):
    assert float(table(cli("curve", "x + b", *POISSON, *more).out)[1][1]) == pytest.approx(value)


def test_a_quantity_with_parts(cli):
    words = ["b + c", "--link", "identity", "--family", "gaussian(sd=2)", "--quantity", "variance_shares"]
    words += ["--random", "b ~ Normal(var=1)", "--random", "c ~ Normal(var=3)"]
    rows = table(cli("curve", *words, "--digits", 3).out)
    assert rows[:2] == [["b", "c", "residual"], ["0.125", "0.375", "0.500"]]
    assert "variance_shares[b]" in cli("derive", *words).err
    assert cli("derive", *words, "--quantity", "variance_shares[c]", "--form", "formula").out in (
        "3/8\n",
        "0.375\n",
    )


def test_values_stay_symbols_in_formulas_until_asked_for(cli):
    assert "beta0" in cli("derive", TOENAIL).out
    assert "1.61464" in cli("derive", TOENAIL, "--numeric").out
    assert "1.61464" in cli("code", TOENAIL, "--link", "probit").out
    assert "log.p = TRUE" in cli("code", TOENAIL, "--link", "probit", "--language", "r", "--log").out


def test_csv_goes_to_the_file(cli, tmp_path):
    assert cli("curve", "x + b", *POISSON, "--at", "x=-1", "--digits", 3, "-o", tmp_path / "a.csv") == (
        0,
        "",
        "",
    )
    assert (tmp_path / "a.csv").read_text() == "x,population-averaged mean,mean at b = 0\n-1,1.00,0.368\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["curv"], "did you mean 'curve'"),
        (["curve"], "give a predictor"),
        (["curve", "x + b"], "--link logit"),
        (["curve", "x", "+", "b", *POISSON], "put quotes"),
        (["curve", "x + b", *POISSON], "missing a value for x"),
        (["curve", "x + b", *POISSON, "--at", "xx=1"], "did you mean 'x'"),
        (["curve", "x + b", *POISSON, "--at", "x=1", "--at", "x=2"], "x is given twice"),
        (["curve", "x + b", *POISSON, "--at", "x=1", "--set", "x=2"], "unknown name 'x'"),
        (["curve", "x + b", *POISSON, "--at", "x=0:1:-1"], "never reaches"),
        (["curve", "x + b", *POISSON, "--at", "x=soon"], "not a number"),
        (["curve", "x + b", *POISSON, "--digts", "3"], "did you mean '--digits'"),
        (["curve", "b", *POISSON, "--digits", "-3"], "digits must be"),
        (["curve", "b", *POISSON, "--digits", "many"], "invalid int"),
        (["curve", "b", *POISSON, "--quantity", "slope"], "missing a required argument"),
        (["curve", "b", *POISSON, "--quantity", "simulate"], "unknown quantity"),
        (["curve", "b", *POISSON, "-o", "no/such/folder"], "cannot write"),
        (["curve", "--expect", "exp(b)", "--random", "b ~ Cauchy"], "does not exist"),
        (["derive", "-1 + * b", *POISSON], "at character 6"),
        (["derive", "b", *POISSON[:-1], "b ~ Normal(sd=-1)"], "must not be negative"),
        (["derive", "b", *POISSON[:-1], "b ~ Normal(0, 1)"], "by keyword"),
        (["derive", "b", *POISSON[:-1], "b ~ Normal(sd=1"], "is missing"),
        (["derive", "absent.toml"], "cannot read absent.toml"),
        (["derive", "model.txt"], "ends in .toml"),
        (["latex", TOENAIL, "--at", "time=1"], "--form document"),
        (["code", TOENAIL], "--over"),
    ],
)
def test_a_mistake_gives_one_line(cli, words, message):
    status, out, err = cli(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_model_file_is_never_overwritten(cli, tmp_path):
    path = shutil.copy(TOENAIL, tmp_path)
    assert cli("derive", path, "-o", path).status == 2
    assert Path(path).read_text() == TOENAIL.read_text()


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2), (KeyError, 2)])
def test_nothing_gives_a_traceback(cli, monkeypatch, error, status):
    def fail(_):
        raise error

    monkeypatch.setattr(curve, "run", fail)
    monkeypatch.delenv("MARGINALIZE_DEBUG")
    outcome = cli("curve")
    assert (outcome.status, outcome.err.count("\n")) == (status, 1)


@pytest.mark.skipif(os.name != "posix", reason="pipes break differently elsewhere")
def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*PROGRAM, "--help"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from marginalize.cli.main import main\n"
        f"assert not any([main(['--help']), *(main([name, '--help']) for name in {list(COMMANDS)})])\n"
        "assert not {'sympy', 'numpy', 'mpmath', 'pandas'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL).returncode == 0


def documented():
    """Each command on the page, with the output shown below it."""
    page = (ROOT / "docs/command-line.md").read_text().replace("\\\n", "")
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    return [entry.split("\n", 1) for block in blocks for entry in re.split(r"^\$ ", block, flags=re.M)[1:]]


@pytest.mark.parametrize(("command", "shown"), documented())
def test_the_documented_commands_run(cli, command, shown, tmp_path, monkeypatch):
    (tmp_path / "examples").mkdir()
    shutil.copy(TOENAIL, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    status, out, err = cli(*shlex.split(command)[1:])
    assert (status, err) == (0, "")
    assert out == shown if shown else out or len(os.listdir()) == 2


def test_approximations_stand_beside_the_mean(cli):
    header, row, note = table(cli("curve", "x + b", *POISSON, *AT_ZERO, "--approximations").out)
    assert header[3:] == ["b = 0 error", "second-order Taylor approximation", "second-order Taylor error"]
    assert list(map(float, row[1:])) == pytest.approx([math.e, 1, 1 - math.e, 2, 2 - math.e])
    assert note[0].startswith("No Zeger value")


@pytest.mark.parametrize("quantity", ["average(mean, over=people.csv)", "average(variance, 'people.csv')"])
def test_output_never_replaces_a_table_that_the_quantity_reads(cli, tmp_path, monkeypatch, quantity):
    monkeypatch.chdir(tmp_path)
    (people := tmp_path / "people.csv").write_text("x\n1\n2\n")
    outcome = cli("curve", "x + b", *POISSON, "--quantity", quantity, "-o", people)
    assert (outcome.status, people.read_text()) == (2, "x\n1\n2\n")
    assert "is an input" in outcome.err
