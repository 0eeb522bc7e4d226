"""Fitted models: getting them in, and their population-averaged quantities with intervals."""

from marginalize.fitted.fit import Fit
from marginalize.fitted.fit_file import read_fit

__all__ = ["Fit", "read_fit"]
