"""`GLMM`: a model, whose quantities are each a `Derivation`."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import sympy
from sympy import Expr, S, Symbol

from marginalize.derivation import Derivation, derive
from marginalize.errors import ModelError, UndefinedError
from marginalize.model import families, simulation
from marginalize.model import range_checks as outside
from marginalize.model.effects import Laws, averaged, effect_names, fixed_part
from marginalize.model.families import Family
from marginalize.model.links import ETA, OWN_LINK, POSITIVE, Link, Linked, read_link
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
from marginalize.model.validity import for_all
from marginalize.render.phrases import Described, ModelNote, Phrase
from marginalize.symbolic.building import SYMPY_LOCK, locked, names_in, substitute, symbol
from marginalize.symbolic.conditions import Condition, undecided
from marginalize.symbolic.expressions import declared_symbols, is_sequence, items_of, to_expr, written_names
from marginalize.symbolic.laws import Discrete
from marginalize.symbolic.nodes.binding import fresh_name
from marginalize.symbolic.nodes.expectation import independent_laws
from marginalize.symbolic.points import Point, by_name
from marginalize.symbolic.record import Definition, Subject, Target


@dataclass(frozen=True, init=False, repr=False)
class GLMM:
    """A generalised linear mixed model. Immutable and picklable.

    `predictor` is any expression in covariates, parameters and effects. `random` is the effects' law, or a
    list of independent laws. `zero` is the logit of an extra zero, which makes a hurdle when the family has
    no zeros of its own. `offset` is added to the predictor, and so is the logarithm of `exposure`.
    """

    predictor: Expr
    link: Link
    family: Family
    random: Laws
    zero: Expr | None
    exposure: Expr | None
    declared: Mapping[str, Symbol] = field(compare=False)
    cancelled: frozenset[str]  # names that were typed and are still accepted, as the x of 0*x
    is_internal: ClassVar[bool] = False  # if so, its names mean nothing to the user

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
        typed = predictor, zero, offset, exposure
        listed = items_of(random) if is_sequence(random) else [random]
        link, by_name_only = read_link(link), not isinstance(family, Family)
        family = family if isinstance(family, Family) else families.named(family)
        declared = declared_symbols(*typed, *listed, family, link)
        with SYMPY_LOCK:
            eta = to_expr(predictor) + (0 if offset is None else to_expr(offset))
            if exposure is not None:
                exposure = to_expr(exposure)
                eta += _log_exposure(exposure, link)
            zero = None if zero is None else to_expr(zero)
            parts = [eta, *map(symbol, link.names), *([] if zero is None else [zero])]
            laws = independent_laws(listed, *parts, *map(symbol, family.names))
            if by_name_only and (clash := family.names & names_in(*parts, *laws)):
                raise ModelError(
                    f"{min(clash)} is both a name in the model and a parameter of the {family.name} family: "
                    f"give the family as families.{type(family).__name__}({min(clash)}=...)"
                )
            family.check_link(link)
            vars(self).update(
                predictor=eta,
                link=link,
                family=family,
                random=laws,
                zero=zero,
                exposure=exposure,
                declared=declared,
                cancelled=written_names(*typed)
                - names_in(*parts, *laws)
                - family.names
                - {*effect_names(laws)},
            )
            undecided(self.requirements)

    def __repr__(self) -> str:
        zero = [] if self.zero is None else [f"zero={self.zero}"]
        parts = [self.predictor, f"link={self.link.name}", f"family={self.family!r}", *zero]
        return f"GLMM({', '.join(map(str, parts))}, random={list(self.random)})"

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def effects(self) -> tuple[str, ...]:
        return effect_names(self.random)

    @cached_property
    def names(self) -> frozenset[str]:
        """The covariates and parameters."""
        return self._used | self.cancelled

    @property
    def _used(self) -> frozenset[str]:
        used = names_in(self.predictor, self.given.extra, *self.random) | self.link.names | self.family.names
        return used.difference(self.effects)

    @cached_property
    def given(self) -> Response:
        """The response given the effects."""
        return Response(self.family, Linked(self.link, self.predictor), self.zero)

    @cached_property
    def requirements(self) -> tuple[Condition, ...]:
        """What the covariates and parameters must satisfy for this to be a model."""
        own = list(self.family.requirements())
        if self.exposure is not None:
            own.append(Condition(self.exposure > 0, "the exposure must be positive"))
        of_laws = [requirement for law in self.random for requirement in law.requirements()]
        return undecided([*of_laws, *for_all(own, self.random)])

    @cached_property
    def population_requirements(self) -> tuple[Condition, ...]:
        """What a quantity of the whole population requires."""
        return (*self.requirements, *outside.possible_mean(self, averaged(self.given.linked.mu, self.random)))

    @cached_property
    def density_requirements(self) -> tuple[Condition, ...]:
        """What the response's density or probability requires."""
        # One on a continuous effect, such as that abs(c) is not 0, can fail only with probability zero.
        continuous = effect_names(law for law in self.random if not isinstance(law, Discrete))
        own = (r for r in self.family.density_requirements() if names_in(r.holds).isdisjoint(continuous))
        return undecided([*self.requirements, *for_all(own, self.random)])

    @cached_property
    def variance_requirements(self) -> tuple[Condition, ...]:
        """What a quantity that uses the family's variance requires."""
        within = outside.possible(self, variances.within(self), POSITIVE, "the variance within clusters")
        return (*self.population_requirements, *within)

    def subs(self, values: Point) -> "GLMM":
        """The model with numbers or expressions in place of covariates or parameters."""
        raw = by_name(values, self.names)
        given = {name: to_expr(value) for name, value in raw.items()}
        if captured := names_in(*given.values()).intersection(self.effects):
            raise ModelError(f"{min(captured)} is an effect, so it cannot be the value of another name")
        changed = copy(self)
        with SYMPY_LOCK:
            undecided(requirement.substituted(given) for requirement in self.requirements)
            try:
                for name in ("predictor", "zero", "exposure"):
                    if (part := getattr(self, name)) is not None:
                        vars(changed)[name] = substitute(part, given)
                vars(changed).update(
                    link=self.link.substituted(given),
                    family=self.family.substituted(given),
                    random=tuple(law.substituted(given) for law in self.random),
                    declared={**declared_symbols(*raw.values()), **self.declared},
                )
                vars(changed)["cancelled"] = self.names.difference(given) - changed._used
            except UndefinedError as error:
                raise ModelError(f"the model is undefined at these values: {error}") from None
            undecided(changed.requirements)
        return changed

    def unused_name(self, stem: str, *also: Expr) -> str:
        """`stem`, numbered if the model or the other expressions already use it."""
        return fresh_name(stem, [*self.names, *self.effects, *names_in(*also)])

    def subject(
        self,
        quantity: str,
        notation: str,
        *,
        target: Target | None = None,
        definitions: Iterable[Definition] = (),
        notes: Iterable[str] = (),
        approximation: str | None = None,
    ) -> Subject:
        """The description of one of this model's quantities."""
        fixed = [
            Definition(stem, value, meaning)
            for stem, part, meaning in (
                ("eta", self.predictor, "the fixed part of the predictor"),
                ("zeta", self.zero, "the fixed part of the logit of an extra zero"),
            )
            if part is not None and (value := self._nameable(part)).is_Add
        ]
        return Described(
            quantity,
            target,
            notation,
            approximation,
            self.link.name,
            self._family_title,
            self.predictor,
            self.random,
            (*fixed, *definitions),
            (*self._parts, *notes),
        )

    def _nameable(self, part: Expr) -> Expr:
        """The fixed part, less the terms such as a log exposure, which an exponential turns into factors."""
        terms = sympy.Add.make_args(fixed_part(part, self.effects))
        is_exponential = part is self.predictor and self.link.formula.has(sympy.exp(ETA))
        return sympy.Add(
            *(t for t in terms if not (is_exponential and t.as_coeff_Mul()[1].func is sympy.log))
        )

    @cached_property
    def _family_title(self) -> str:
        title = self.family.title
        if self.zero is None:
            return title
        if self.family.possible(S.Zero) is S.false:
            name, *rest = title.parts
            return Phrase.of(f"hurdle {name.removeprefix('zero-truncated ')}", *rest)
        return Phrase.of("zero-inflated ", title)

    @cached_property
    def _parts(self) -> list[str]:
        """Sentences for what the link's name and the predictor do not say."""
        parts = [ModelNote.of(self.family.convention(symbol(self.unused_name("mu"))))]
        if self.link.name == OWN_LINK:
            # The link's own argument is no name of the model, so no value may take its place.
            formula = self.link.inverse(symbol(argument := self.unused_name("eta")))
            parts.append(ModelNote.of(f"The inverse link takes `{argument}` to ", formula, "."))
        if self.zero is not None:
            zero = "The response is 0" if self.family.possible(S.Zero) is S.false else "An extra zero occurs"
            parts.append(ModelNote.of(f"{zero} with probability ", self.given.extra, "."))
        return list(filter(None, parts))

    def declaring(self, symbols: Mapping[str, Symbol]) -> "GLMM":
        """The same model, knowing more of the user's own symbols."""
        changed = copy(self)
        vars(changed)["declared"] = {**symbols, **self.declared}
        return changed

    def derive(
        self,
        problem: Expr,
        subject: Subject,
        requirements: Iterable[Condition] | None = None,
        names: Iterable[str] | None = None,
    ) -> Derivation:
        """The derivation of one of the model's quantities, by default with its requirements and names."""
        with SYMPY_LOCK:
            if subject.target not in (Target.ZERO, Target.CONDITIONAL):
                subject = replace(subject, notes=(*subject.notes, *outside.report(self)))
            return derive(
                S(problem),
                subject,
                requirements=self.population_requirements if requirements is None else requirements,
                names=self.names if names is None else names,
                declared=self.declared,
            )

    mean = locked(means.mean)
    mean_at_zero = locked(means.mean_at_zero)
    conditional_mean = locked(means.conditional_mean)
    gap = locked(means.gap)
    link_mean = locked(means.link_mean)
    slope = locked(means.slope)
    difference = locked(contrasts.difference)
    ratio = locked(contrasts.ratio)
    odds_ratio = locked(contrasts.odds_ratio)
    log_odds_ratio = locked(contrasts.log_odds_ratio)
    average = locked(populations.average)
    variance = locked(variances.variance)
    within_variance = locked(variances.within_variance)
    between_variance = locked(variances.between_variance)
    icc = locked(variances.icc)
    covariance = locked(associations.covariance)
    correlation = locked(associations.correlation)
    variance_shares = locked(associations.variance_shares)
    latent_icc = locked(associations.latent_icc)
    additive_share = locked(associations.additive_share)
    median_odds_ratio = locked(associations.median_odds_ratio)
    median_rate_ratio = locked(associations.median_rate_ratio)
    probability = locked(distribution.probability)
    cumulative_probability = locked(distribution.cumulative_probability)
    mean_quantile = locked(quantiles.mean_quantile)
    share_below = locked(quantiles.share_below)
    out_of_range = locked(outside.out_of_range)
    marginal_coefficients = locked(coefficients.marginal_coefficients)
    likelihood = locked(likelihoods.likelihood)
    log_likelihood = locked(likelihoods.log_likelihood)
    approximate_mean = locked(approximations.approximate_mean)
    approximation_error = locked(approximations.approximation_error)
    compare_approximations = locked(approximations.compare_approximations)
    simulate = simulation.simulate


def _log_exposure(exposure: Expr, link: Link) -> Expr:
    if link.name not in ("log", "cloglog"):
        raise ModelError(f"an exposure needs the log or cloglog link, not {link.name}: use an offset")
    if exposure.is_positive is False:
        raise ModelError("the exposure must be positive")
    return sympy.log(exposure)
