"""A fixture that runs the command line."""

from typing import NamedTuple

import pytest

from marginalize.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command in this process. An error that is not the package's own comes through."""
    monkeypatch.setenv("MARGINALIZE_DEBUG", "1")

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
