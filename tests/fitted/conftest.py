from pathlib import Path

import pytest

import marginalize as mg

DATA = Path(__file__).parents[1] / "data" / "fitted"


@pytest.fixture(scope="session")
def toenail_file():
    """Format version 1, from glmer with nAGQ = 25. It must stay readable as it is."""
    return DATA / "toenail-v1.json"


@pytest.fixture(scope="session")
def toenail(toenail_file):
    return mg.read_fit(toenail_file)


@pytest.fixture(scope="session")
def stored():
    """Reads one of the stored fit files."""
    return lambda name: mg.read_fit(DATA / f"{name}.json")


@pytest.fixture(scope="session")
def data_folder():
    return DATA
