"""A fit file in the place of a model file, with its estimates as the values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marginalize.errors import ModelError
from marginalize.fitted import Fit, read_fit
from marginalize.fitted.record.fitted_model import for_fit, with_design
from marginalize.model import GLMM
from marginalize.model.files.model_file import ModelFile
from marginalize.model.files.operations import Operations


@dataclass(frozen=True)
class _FitFile(ModelFile):
    fit: Fit = field(kw_only=True)

    def _method(self, name: str) -> Any:
        assert isinstance(self.model, GLMM)
        return for_fit(self.fit, self.model, super()._method(name).__name__)


def described_fit(path: str, options: Mapping[str, Any]) -> ModelFile:
    if others := options.keys() - {"quantity", "solve", "series"}:
        raise ModelError(
            f"--{min(others)} does not go with a fit file, whose estimates belong to its own model"
        )
    fit, quantity = read_fit(path), options.get("quantity", "mean")
    values = {name: repr(value) for name, value in fit.estimates.items()}
    units = {"value": fit.units} if fit.units and quantity == "mean" else {}
    return _FitFile(
        with_design(fit, fit.model),
        quantity,
        values,
        {},
        None,
        units,
        {},
        Path(),
        Operations.read(options),
        fit=fit,
    )
