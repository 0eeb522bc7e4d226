"""Population-averaged quantities of mixed models: formulas, reference values and LaTeX."""

from importlib import import_module
from typing import Any

_HOMES = {
    "errors": "MarginalizeError ModelError DivergentError AccuracyError",
    "symbolic.functions": "Phi phi expit OwenT Phi2",
    "symbolic.expectation": "Expectation",
    "symbolic.conditions": "Condition",
    "symbolic.laws": "Normal StudentT Laplace Logistic Cauchy Uniform SkewNormal Bridge Gamma LogGamma "
    "InverseGaussian Beta LogPositiveStable NormalMixture Discrete Density",
    "rules": "Rewrite",
    "precise": "Reference",
    "derivation": "expect Derivation",
    "derivation.reports": "appendix",
    "model": "GLMM families Link RangeWarning",
    "model.model_file": "read_model",
    "checking": "check assert_accurate check_results Report Table write_table read_table",
    "fitted": "Fit read_fit fit_model bootstrap",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    # Loading SymPy takes longer than `marginalize --help` may, so each name loads on first use.
    if name not in _HOME_OF:
        raise AttributeError(f"module 'marginalize' has no attribute {name!r}")
    return getattr(import_module(f"marginalize.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
