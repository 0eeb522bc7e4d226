"""A slice of benchmarks/refusals.py: two writings and two paths agree, and answer where a value exists."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.parametrize("seed", range(10, 40))
def test_an_ordinary_question_is_answered(seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    refusals = importlib.import_module("refusals")
    asked = refusals.question(seed)
    outcome, shown = refusals.outcome(asked)
    assert outcome == ("answered" if asked.exists else "rightly refused"), (asked.writings, shown)
