"""The methods of `GLMM` on a fit, at its estimates."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Concatenate, ParamSpec, TypeVar

from sympy import Expr

from marginalize.fitted.record.fitted_model import for_fit, with_design
from marginalize.fitted.record.record import FitRecord
from marginalize.model import GLMM, Link
from marginalize.model.effects import Laws
from marginalize.model.families import Family

P = ParamSpec("P")
T = TypeVar("T")


def _at_estimates(method: Callable[Concatenate[GLMM, P], T]) -> Callable[Concatenate["ModelMethods", P], T]:
    @wraps(method)
    def on_fit(fit: "ModelMethods", /, *args: P.args, **keywords: P.kwargs) -> T:
        return for_fit(fit, fit.plug_in, method.__name__)(*args, **keywords)

    return on_fit


class ModelMethods(FitRecord):
    """Each method returns what the model's own does. Points and data may give factors by their levels."""

    @cached_property
    def plug_in(self) -> GLMM:
        """The model with the estimates in place of its parameters."""
        return with_design(self, self.model.subs(self.estimates))

    @property
    def predictor(self) -> Expr:
        return self.plug_in.predictor

    @property
    def zero(self) -> Expr | None:
        return self.plug_in.zero

    @property
    def link(self) -> Link:
        return self.plug_in.link

    @property
    def family(self) -> Family:
        return self.plug_in.family

    @property
    def random(self) -> Laws:
        return self.plug_in.random

    @property
    def effects(self) -> tuple[str, ...]:
        return self.model.effects

    @property
    def names(self) -> frozenset[str]:
        return self.model.names.difference(self.estimates)

    mean = _at_estimates(GLMM.mean)
    mean_at_zero = _at_estimates(GLMM.mean_at_zero)
    conditional_mean = _at_estimates(GLMM.conditional_mean)
    gap = _at_estimates(GLMM.gap)
    link_mean = _at_estimates(GLMM.link_mean)
    slope = _at_estimates(GLMM.slope)
    difference = _at_estimates(GLMM.difference)
    ratio = _at_estimates(GLMM.ratio)
    odds_ratio = _at_estimates(GLMM.odds_ratio)
    log_odds_ratio = _at_estimates(GLMM.log_odds_ratio)
    average = _at_estimates(GLMM.average)
    variance = _at_estimates(GLMM.variance)
    within_variance = _at_estimates(GLMM.within_variance)
    between_variance = _at_estimates(GLMM.between_variance)
    icc = _at_estimates(GLMM.icc)
    covariance = _at_estimates(GLMM.covariance)
    correlation = _at_estimates(GLMM.correlation)
    variance_shares = _at_estimates(GLMM.variance_shares)
    latent_icc = _at_estimates(GLMM.latent_icc)
    additive_share = _at_estimates(GLMM.additive_share)
    median_odds_ratio = _at_estimates(GLMM.median_odds_ratio)
    median_rate_ratio = _at_estimates(GLMM.median_rate_ratio)
    probability = _at_estimates(GLMM.probability)
    cumulative_probability = _at_estimates(GLMM.cumulative_probability)
    mean_quantile = _at_estimates(GLMM.mean_quantile)
    share_below = _at_estimates(GLMM.share_below)
    out_of_range = _at_estimates(GLMM.out_of_range)
    marginal_coefficients = _at_estimates(GLMM.marginal_coefficients)
    likelihood = _at_estimates(GLMM.likelihood)
    log_likelihood = _at_estimates(GLMM.log_likelihood)
    posterior_mean = _at_estimates(GLMM.posterior_mean)
    posterior_mode = _at_estimates(GLMM.posterior_mode)
    approximate_mean = _at_estimates(GLMM.approximate_mean)
    approximation_error = _at_estimates(GLMM.approximation_error)
    compare_approximations = _at_estimates(GLMM.compare_approximations)
    simulate = _at_estimates(GLMM.simulate)
    subs = _at_estimates(GLMM.subs)
