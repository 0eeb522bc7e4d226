"""The names in which papers state variances and covariances: the marginal mean, and the binomial's rho."""

from dataclasses import replace

from sympy import Expr

from marginalize.model.effects import averaged, predictor_covariance
from marginalize.model.families.categories import Binomial, Trials
from marginalize.model.structure import Structure
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.record import ArgumentLine, Definition, Restatement, Subject


def _mean(model: Structure) -> Definition:
    if isinstance(model.family, Trials):
        chance = averaged(model.given.unit_mean[0], model.random)
        return Definition("pi", chance, "the marginal probability of a success")
    return Definition("mu", averaged(model.given.mean, model.random), "the marginal mean")


def with_mean(model: Structure, subject: Subject) -> Subject:
    """The subject, with a name for the marginal mean."""
    return replace(subject, definitions=tuple(dict.fromkeys([*subject.definitions, _mean(model)])))


def with_covariance(model: Structure, subject: Subject, first: Expr, second: Expr) -> Subject:
    """With names for the marginal mean, and for the covariance of two predictors."""
    variance = predictor_covariance(model.predictor, model.predictor, model.random)
    named = (
        Definition("v", variance, "the variance of the random part"),
        Definition(
            "c", predictor_covariance(first, second, model.random), "the covariance of the two predictors"
        ),
    )
    kept = (own for own in named if not own.value.has(Expectation))
    return with_mean(model, replace(subject, definitions=(*subject.definitions, *kept)))


def with_trials(model: Structure, subject: Subject, problem: Expr, is_share: bool = False) -> Subject:
    """With a name for the mean. A binomial's variance, or its ICC, is stated in rho too."""
    subject, mean, family = with_mean(model, subject), _mean(model), model.family
    if not isinstance(family, Binomial) or family.is_binary or model.zero is not None:
        return subject
    n, p, square = family.trials, mean.stand_in, averaged(model.given.linked.mu**2, model.random)
    rho = Definition("rho", (square - p**2) / (p * (1 - p)), "the correlation of two trials in one cluster")
    between, inflation = n**2 * (square - p**2), 1 + (n - 1) * rho.stand_in
    total = n * (p - square) + between
    forms = (
        (between / total, n * rho.stand_in / inflation) if is_share else (total, n * p * (1 - p) * inflation)
    )
    restatement = Restatement(problem, tuple(map(ArgumentLine, forms)))
    return replace(subject, definitions=(*subject.definitions, rho), restatement=restatement)
