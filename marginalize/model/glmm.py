"""`GLMM`: a model, whose quantities are each a `Derivation`."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sympy import Expr

from marginalize.derivation import Derivation
from marginalize.model import simulation
from marginalize.model.families import Family
from marginalize.model.links import Link
from marginalize.model.quantities import (
    approximations,
    associations,
    coefficients,
    contrasts,
    distribution,
    likelihoods,
    means,
    populations,
    quantiles,
    variances,
)
from marginalize.model.response import Response
from marginalize.model.structure import Structure
from marginalize.model.vectors import for_coefficients, in_entries, with_entries
from marginalize.symbolic.building import locked
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.laws import Law
from marginalize.symbolic.numbers import Floats
from marginalize.symbolic.points import Point


@dataclass(frozen=True, init=False, repr=False)
class GLMM:
    """A generalised linear mixed model. Immutable and picklable.

    `predictor` is any expression in covariates, parameters and effects. `random` is the effects' law, or a
    list of independent laws. `zero` is the logit of an extra zero, which makes a hurdle when the family has
    no zeros of its own. `offset` is added to the predictor, and so is the logarithm of `exposure`.

    `link` is a name such as "logit", or a `Link`. `family` is a name such as "poisson", or one of `families`.

    >>> import marginalize as mg
    >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
    >>> print(model.mean().reference({"x": 1}, digits=6))
    0.352274
    """

    _structure: Structure
    _is_internal: ClassVar[bool] = False  # if so, its names mean nothing to the user

    @locked
    def __init__(
        self,
        predictor: Any,
        *,
        link: str | Link,
        family: str | Family,
        random: Any,
        zero: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> None:
        model = Structure.read(predictor, link, family, random, zero, offset, exposure)
        vars(self)["_structure"] = replace(model, is_internal=True) if self._is_internal else model

    def __repr__(self) -> str:
        zero = [] if self.zero is None else [f"zero={self.zero}"]
        parts = [self.predictor, f"link={self.link.name}", f"family={self.family!r}", *zero]
        return f"GLMM({', '.join(map(str, parts))}, random={list(self.random)})"

    @property
    def predictor(self) -> Expr:
        """The predictor, with any offset and log exposure."""
        return self._structure.predictor

    @property
    def link(self) -> Link:
        """The link, as a `Link`."""
        return self._structure.link

    @property
    def family(self) -> Family:
        """The law of the response given the effects."""
        return self._structure.family

    @property
    def random(self) -> tuple[Law, ...]:
        """The independent laws of the effects."""
        return self._structure.random

    @property
    def zero(self) -> Expr | None:
        """The logit of an extra zero."""
        return self._structure.zero

    @property
    def exposure(self) -> Expr | None:
        """The exposure, whose logarithm is part of the predictor."""
        return self._structure.exposure

    @property
    def effects(self) -> tuple[str, ...]:
        """The names of the effects."""
        return self._structure.effects

    @property
    def names(self) -> frozenset[str]:
        """The covariates and parameters."""
        return self._structure.names

    @property
    def given(self) -> Response:
        """The response given the effects."""
        return self._structure.given

    @property
    def requirements(self) -> tuple[Condition, ...]:
        """What the covariates and parameters must satisfy for this to be a model."""
        return self._structure.requirements

    @locked
    def subs(self, values: Point) -> "GLMM":
        """The model with numbers or expressions in place of covariates or parameters.

        `values` maps names to their replacements.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.subs({"v": 2}).mean().expr
        exp(x + 1)
        """
        changed = copy(self)
        vars(changed)["_structure"] = self._structure.subs(values)
        return changed

    @locked
    def mean(self) -> Derivation:
        """E[Y], averaged over the population of clusters.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.mean().expr
        exp(v/2 + x)
        """
        return means.mean(self._structure)

    @locked
    def mean_at_zero(self) -> Derivation:
        """E[Y | b = 0]: the mean in a cluster whose effects are all zero. It is not the population's mean.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.mean_at_zero().expr
        exp(x)
        """
        return means.mean_at_zero(self._structure)

    @locked
    def conditional_mean(self, given: Any = None) -> Derivation:
        """E[Y | b] for the effects in `given`, averaged over the others' law given those.

        `given` maps effects to values, or names effects that stay as inputs. By default all of them stay.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.conditional_mean({"b": 2}).expr
        exp(x + 2)
        """
        return means.conditional_mean(self._structure, given)

    @locked
    def gap(self) -> Derivation:
        """E[Y] - E[Y | b = 0]: what is missed by setting the effects to zero.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.gap().reference({"x": 0}, digits=6))
        0.105597
        """
        return means.gap(self._structure)

    @locked
    def link_mean(self) -> Derivation:
        """g(E[Y]): the population's mean on the link scale. For trials it is that of the proportion.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.link_mean().expr
        v/2 + x
        """
        return means.link_mean(self._structure)

    @locked
    def slope(self, name: Any) -> Derivation:
        """The derivative of the population's mean in `name`, which is a covariate or a parameter.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.slope("x").expr
        exp(v/2 + x)
        """
        return means.slope(self._structure, name)

    @locked
    def difference(self, first: Point, second: Point, over: Any = None, weights: Any = None) -> Derivation:
        """The population's mean at the setting `first`, less that at `second`.

        A setting maps covariates to numbers or expressions. With `over` and `weights`, as in `average`, each
        mean is first averaged over the other covariates.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.difference({"x": 1}, {"x": 0}).reference(digits=6))
        0.127474
        """
        return contrasts.difference(self._structure, first, second, over, weights)

    @locked
    def ratio(self, first: Point, second: Point, over: Any = None, weights: Any = None) -> Derivation:
        """The population's mean at `first`, over that at `second`: a risk or rate ratio. See `difference`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.ratio({"x": 2}, {"x": 0}).expr
        exp(2)
        """
        return contrasts.ratio(self._structure, first, second, over, weights)

    @locked
    def odds_ratio(self, first: Point, second: Point, over: Any = None, weights: Any = None) -> Derivation:
        """The odds of the population's mean at `first`, over those at `second`. See `difference`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.odds_ratio({"x": 1}, {"x": 0}).reference(digits=6))
        1.87545
        """
        return contrasts.odds_ratio(self._structure, first, second, over, weights)

    @locked
    def log_odds_ratio(
        self, first: Point, second: Point, over: Any = None, weights: Any = None
    ) -> Derivation:
        """The logarithm of `odds_ratio`, with the arguments of `difference`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.log_odds_ratio({"x": 1}, {"x": 0}).reference(digits=6))
        0.628851
        """
        return contrasts.log_odds_ratio(self._structure, first, second, over, weights)

    @locked
    def average(self, quantity: Derivation, over: Any, weights: Any = None) -> Derivation:
        """The average of one of the model's quantities over covariates.

        `over` is their law, a list of independent laws, or rows: a DataFrame or a mapping of columns, of
        which those that the quantity names are used. `weights` is a column, or a column's name.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.average(model.mean(), mg.Normal("x", sd=1)).expr
        exp(v/2 + 1/2)
        """
        return populations.average(self._structure, quantity, over, weights)

    @locked
    def variance(self) -> Derivation:
        """Var(Y) = E[Var(Y | b)] + Var(E[Y | b]).

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.variance().reference({"x": 0}, digits=6))
        0.174265
        """
        return variances.variance(self._structure)

    @locked
    def within_variance(self) -> Derivation:
        """E[Var(Y | b)]: the mean variance within clusters.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.within_variance().expr
        exp(v/2 + x)
        """
        return variances.within_variance(self._structure)

    @locked
    def between_variance(self, effects: Any = None) -> Derivation:
        """Var(E[Y | effects]): the variance of the clusters' means. By default it takes all effects.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.between_variance().reference({"x": 0}, digits=6))
        0.0618649
        """
        return variances.between_variance(self._structure, effects)

    @locked
    def icc(self, effects: Any = None) -> Derivation:
        """Var(E[Y | effects]) / Var(Y): the correlation of two responses that share those effects, or all.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.icc().reference({"x": 0}, digits=6))
        0.355005
        """
        return variances.icc(self._structure, effects)

    @locked
    def covariance(
        self, first: Point | None = None, second: Point | None = None, shared: Any = None
    ) -> Derivation:
        """The covariance of two distinct responses, at the covariates' settings `first` and `second`.

        They have the `shared` effects in common, by default all. Given those, the others are drawn for each
        anew.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.covariance({"x": 0}, {"x": 1}).reference(digits=6))
        0.0714220
        """
        return associations.covariance(self._structure, first, second, shared)

    @locked
    def correlation(
        self, first: Point | None = None, second: Point | None = None, shared: Any = None
    ) -> Derivation:
        """The correlation of two distinct responses. See `covariance`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.correlation({"x": 0}, {"x": 1}).reference(digits=6))
        0.358172
        """
        return associations.correlation(self._structure, first, second, shared)

    @locked
    def variance_shares(self, factors: Any = None, crossed: bool = False) -> dict[str, Derivation]:
        """The share of Var(Y) for each grouping factor, and the "residual" one. The shares add up to 1.

        A factor is an effect or a list of them; by default each law is one. A factor's share is what it adds
        to the variance explained by those before it, so list nested factors from the outermost. With
        `crossed` there is no order, and the share is the average over all orders (the Shapley value).

        `factors` lists them, and the result maps each one's name to its share.

        >>> import marginalize as mg
        >>> laws = [mg.Normal("school", var=0.8), mg.Normal("room", var=0.2)]
        >>> model = mg.GLMM("1 + school + room", link="log", family="poisson", random=laws)
        >>> print(model.variance_shares()["school"].reference(digits=3))
        0.631
        """
        return associations.variance_shares(self._structure, factors, crossed)

    @locked
    def latent_icc(self, effects: Any = None, residual: Any = None) -> Derivation:
        """The effects' share of the variance of the latent response eta + e.

        Var(e) is pi**2/3 for logit, 1 for probit, pi**2/6 for cloglog and loglog, and sd**2 for a linear
        model. Other models have no latent response, and need `residual` in its place; 0 gives the share of
        Var(eta).

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> model.latent_icc().expr
        12/(pi**2 + 12)
        """
        return associations.latent_icc(self._structure, effects, residual)

    @locked
    def additive_share(self, effects: Any = None) -> Derivation:
        """Psi**2 V / Var(Y), where V is the effects' variance in the predictor and Psi = E[d mean / d eta].

        With normal effects it is the share of Var(Y) that is linear in them: for breeding values, the
        heritability on the response scale.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> print(model.additive_share().reference({"x": 1, "v": 0.5}, digits=6))
        0.534630
        """
        return associations.additive_share(self._structure, effects)

    @locked
    def median_odds_ratio(self, effects: Any = None) -> Derivation:
        """The median of the higher odds over the lower, in two clusters that differ in normal `effects`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.median_odds_ratio().reference(digits=6))
        6.73788
        """
        return associations.median_odds_ratio(self._structure, effects)

    @locked
    def median_rate_ratio(self, effects: Any = None) -> Derivation:
        """The median of the higher rate over the lower, in two clusters that differ in normal `effects`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> print(model.median_rate_ratio().reference({"v": 1}, digits=6))
        2.59574
        """
        return associations.median_rate_ratio(self._structure, effects)

    @locked
    def probability(self, k: Any) -> Derivation:
        """P(Y = k) in the population. `k` is a whole number or a name. Ordinal categories count from 0.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> print(model.probability(0).reference({"x": 0, "v": 1}, digits=6))
        0.381756
        """
        return distribution.probability(self._structure, k)

    @locked
    def cumulative_probability(self, k: Any) -> Derivation:
        """P(Y <= k) in the population, for a discrete response. `k` is a whole number or a name.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> print(model.cumulative_probability(2).reference({"x": 0, "v": 1}, digits=6))
        0.785480
        """
        return distribution.cumulative_probability(self._structure, k)

    @locked
    def mean_quantile(self, p: Any) -> Derivation:
        """The p-quantile of the clusters' means E[Y | b]. Those at 0.025 and 0.975 show their spread.

        >>> import marginalize as mg
        >>> model = mg.GLMM("x + b", link="log", family="poisson", random=mg.Normal("b", var="v"))
        >>> model.mean_quantile("p").expr
        exp(sqrt(v)*qnorm(p) + x)
        """
        return quantiles.mean_quantile(self._structure, p)

    @locked
    def share_below(self, level: Any) -> Derivation:
        """The share of clusters whose mean E[Y | b] is at most `level`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.share_below(0.5).reference({"x": 0}, digits=6))
        0.841345
        """
        return quantiles.share_below(self._structure, level)

    @locked
    def out_of_range(self) -> Derivation:
        """The share of clusters for which the inverse link gives a value that the family does not allow.

        >>> import marginalize as mg
        >>> model = mg.GLMM("2 + b", link="identity", family="poisson", random=mg.Normal("b", sd=1))
        >>> model.out_of_range().expr
        Phi(-2)
        """
        return distribution.out_of_range(self._structure)

    @locked
    def marginal_coefficients(
        self, design: Any, terms: Any = None, weights: Any = None
    ) -> coefficients.Coefficients:
        """The coefficients of g(E[Y]) on an intercept and `terms`, by default the fixed predictor's.

        Where averaging preserves the link they are exact, and `design` need only name the covariates.
        Otherwise it is rows of them, with optional `weights`, on which g(E[Y]) is projected by least squares.

        >>> import marginalize as mg
        >>> model = mg.GLMM("a + c*x + b", link="probit", family="bernoulli", random=mg.Normal("b", var="v"))
        >>> model.marginal_coefficients(["x"])["x"].expr
        c/sqrt(v + 1)
        """
        return coefficients.marginal_coefficients(*for_coefficients(self._structure, design), terms, weights)

    @locked
    def likelihood(self, data: Any, response: Any = "y") -> Derivation:
        """The marginal likelihood of one cluster's rows, which share the effects. It includes all constants.

        `data` is a DataFrame or a mapping of columns; those that the model names are its covariates.
        `response` is a column's name, or the column.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.likelihood({"y": [0, 1], "x": [0, 1]}).reference(digits=6))
        0.201661
        """
        return likelihoods.likelihood(*with_entries(self._structure, data), response)

    @locked
    def log_likelihood(
        self, data: Any, response: Any = "y", cluster: Any = "id", *, nodes: int | None = None
    ) -> Derivation:
        """The sum of the logarithms of the clusters' `likelihood`s.

        `cluster` is the column of labels, or its name. Each cluster has its own draw of every effect. With
        `nodes`, it is the exact value of the adaptive Gauss-Hermite rule with so many; 1 is Laplace's.

        `data` and `response` are as in `likelihood`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-1 + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.log_likelihood({"id": [1, 1], "y": [1, 0]}, nodes=1).reference(digits=6))
        -2.00952
        """
        return likelihoods.log_likelihood(*with_entries(self._structure, data), response, cluster, nodes)

    @locked
    def posterior_mean(self, expr: Any, data: Any, response: Any = "y") -> Derivation:
        """E[expr | y], for a function of the effects and one cluster's rows, as in `likelihood`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("log(w)", link="log", family="poisson", random=mg.Gamma("w", shape=2))
        >>> model.posterior_mean("w", {"y": [3, 4]}).expr
        3
        """
        model, data = with_entries(self._structure, data)
        return likelihoods.posterior_mean(model, in_entries(expr, self._structure, model), data, response)

    @locked
    def posterior_mode(self, effect: Any, data: Any, response: Any = "y") -> Derivation:
        """The value of `effect` at the effects' joint mode, given one cluster's rows as in `likelihood`.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-1 + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.posterior_mode("b", {"y": [1, 0]}).reference(digits=6))
        0.664594
        """
        model, data = with_entries(self._structure, data)
        return likelihoods.posterior_mode(model, effect, data, response)

    @locked
    def approximate_mean(self, method: str) -> Derivation:
        """A shortcut to the population's mean. `method` is "b=0", "zeger" (for logit) or "taylor".

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.approximate_mean("zeger").reference({"x": 0}, digits=6))
        0.214925
        """
        return approximations.approximate_mean(self._structure, method)

    @locked
    def approximation_error(self, method: str) -> Derivation:
        """`approximate_mean` by this `method`, less the exact mean.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.approximation_error("zeger").reference({"x": 0}, digits=3))
        -0.00987
        """
        return approximations.approximation_error(self._structure, method)

    @locked
    def compare_approximations(self, at: Point | None = None, digits: int = 6) -> approximations.Comparison:
        """The approximations beside the exact mean `at` one point, with their errors, to `digits` digits.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> print(model.compare_approximations({"x": 0}, digits=3))
        population-averaged mean           value  error     relative
        exact                              0.225
        b = 0 approximation                0.119  -0.106    -46.97%
        Zeger approximation                0.215  -0.00987  -4.39%
        second-order Taylor approximation  0.279  0.0543    +24.17%
        """
        return approximations.compare_approximations(self._structure, at, digits)

    def simulate(self, size: int, at: Point | None = None, *, seed: Any = None) -> Floats:
        """`size` responses, each from a new cluster.

        A value in `at` is a number or has one entry for each response. Effects given there are used, not
        drawn.

        `seed` is a whole number or a NumPy generator.

        >>> import marginalize as mg
        >>> model = mg.GLMM("-2 + x + b", link="logit", family="bernoulli", random=mg.Normal("b", sd=2))
        >>> model.simulate(100, {"x": 0}, seed=1).shape
        (100,)
        """
        return simulation.simulate(self._structure, size, at, seed=seed)


def structure_of(model: GLMM) -> Structure:
    """The parts behind a model, for the package's own operations on it."""
    return model._structure
