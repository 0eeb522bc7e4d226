"""Fitted models: getting them in, and their population-averaged quantities with intervals."""

from marginalize.fitted.fit import Fit
from marginalize.fitted.importers.fit_file import read_fit
from marginalize.fitted.likelihood import fit_model

__all__ = ["Fit", "fit_model", "read_fit"]
