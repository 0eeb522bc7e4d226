"""Options for the whole suite."""

import numpy as np


def pytest_addoption(parser):
    parser.addoption(
        "--narrow-long-double",
        action="store_true",
        help="make numpy.longdouble a plain double, as it is on Windows and Apple silicon",
    )


def pytest_configure(config):
    if config.getoption("--narrow-long-double"):
        # SciPy builds tables of NumPy's types when it is imported, so it goes first.
        import scipy.stats  # noqa: F401

        np.longdouble, np.clongdouble = np.float64, np.complex128
