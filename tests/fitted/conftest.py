from pathlib import Path

import pytest

import marginalize as mg


@pytest.fixture(scope="session")
def toenail_file():
    """Format version 1, from glmer with nAGQ = 25. It must stay readable as it is."""
    return Path(__file__).parents[1] / "data" / "fitted" / "toenail-v1.json"


@pytest.fixture(scope="session")
def toenail(toenail_file):
    return mg.read_fit(toenail_file)
