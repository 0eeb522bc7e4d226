"""Fitted models: getting them in, and their population-averaged quantities with intervals."""

from marginalize.fitted.design.encoding import grid
from marginalize.fitted.fit import Fit
from marginalize.fitted.importers.fit_file import read_fit
from marginalize.fitted.importers.r import r_exporter
from marginalize.fitted.likelihood import fit_model

__all__ = ["Fit", "fit_model", "grid", "r_exporter", "read_fit"]
