"""Conditioning, solving and series on the command line and in model files."""

from math import exp, log, pi, sqrt
from pathlib import Path

import pytest

import marginalize as mg

STORED = Path(__file__).parents[1] / "data/cli/version_2.toml"
NORMAL = ["--random", "b ~ Normal(var=v)"]
COUNTS = ["a + b", "--link", "log", "--family", "poisson", *NORMAL]


def test_version_2_reads_as_it_always_has():
    described = mg.read_model(STORED)
    # The survivors' mean frailty is 1/(1 + theta H), so the intercept is log(1 + theta H).
    assert described.fitted().evaluate({"H": 2}) == pytest.approx(0.2 - 0.2**2 / 2)
    assert described.at == {"H": ["1", "2"]}


def test_version_1_does_not_have_the_new_keys(tmp_path):
    (path := tmp_path / "old.toml").write_text(STORED.read_text().replace("version = 2", "version = 1"))
    with pytest.raises(mg.ModelError, match="needs the line version = 2"):
        mg.read_model(path)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--expect", "b", *NORMAL, "--given", "b > c", "--set", "c=0", "--at", "v=4"], 2 * sqrt(2 / pi)),
        (
            [
                "--expect",
                "1 + c",
                *NORMAL,
                "--given",
                "b > 0",
                "--given",
                "exp(b)",
                "--at",
                "c=1",
                "--at",
                "v=1",
            ],
            2,
        ),
        ([*COUNTS, "--solve", "a", "--equals", "m", "--set", "m=3", "--at", "v=1"], log(3) - 0.5),
        (
            [
                "--expect",
                "(a + b)^2",
                *NORMAL,
                "--solve",
                "a",
                "--equals",
                "5",
                "--between",
                ":0",
                "--at",
                "v=1",
            ],
            -2,
        ),
        ([*COUNTS, "--series", "v", "--order", "1", "--set", "v=0.2", "--at", "a=1"], 1.1 * exp(1)),
        ([STORED, "--order", "1", "--set", "rate=2", "--at", "H=3"], log(2) + 0.3),
    ],
)
def test_curve(cli, words, expected):
    assert float(cli("curve", *words, "--digits", 12).out.split()[-1]) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    "command", [["derive"], ["derive", "--form", "steps"], ["latex", "--form", "document"]]
)
def test_a_series_is_labelled(cli, command):
    assert "approximation" in cli(*command, *COUNTS, "--series", "v", "--order", "2").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--solve", "a"], "solve needs equals"),
        (["--equals", "1"], "belongs with --solve"),
        (["--series", "v"], "series needs order"),
        (["--series", "w", "--order", "1"], "unknown name 'w'"),
        (["--solve", "a", "--equals", "1", "--between", "3"], "--between 0:10"),
        (["--solve", "a", "--equals", "1", "--set", "a=1"], "is solved for"),
        (["--solve", "a", "--equals", "0"], "no value of a"),
        (["--given", "b > 0"], "plain expectation"),
    ],
)
def test_mistakes_are_named(cli, words, message):
    outcome = cli("derive", *COUNTS, *words)
    assert outcome.status == 2 and message in outcome.err
