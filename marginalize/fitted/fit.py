"""`Fit`: a GLMM with estimates, their uncertainty, and what is known of the data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sympy import Expr

from marginalize.data.columns import Columns, columns_of
from marginalize.errors import ModelError
from marginalize.fitted.design import encoding as rows
from marginalize.fitted.figures import plots
from marginalize.fitted.inference.bootstrap import bootstrap
from marginalize.fitted.record import reading as given
from marginalize.fitted.tables import predictions as results
from marginalize.model import GLMM
from marginalize.symbolic.building import names_in
from marginalize.symbolic.expressions import to_expr
from marginalize.symbolic.numbers import Floats


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Fit:
    """A fitted model. Immutable and picklable.

    `model` has symbols for its parameters; its other names are covariates. `estimates` maps parameters to
    numbers. Their uncertainty is `cov` (in the order of `estimates`), or `se` (a mapping) with `corr`, or
    `draws` (a table or a path, with a column for each parameter; `estimates` may then be left out).

    `ranges` holds each covariate's observed (low, high), or is the data. With `levels={"arm": ["a", "b"]}`,
    the symbol `arm[b]` is 1 on rows where the column arm is "b". Each of the `restrictions` is an expression
    in the covariates that is zero wherever the fit can predict. `omits` names parts of the fitted law,
    such as prior weights, that `model` lacks and a bootstrap would need.

    The `predict` methods give tables. Those of `GLMM` work too, at the estimates: `fit.mean().latex()`.
    """

    model: GLMM
    estimates: Mapping[str, float]
    cov: Floats | None  # NaN where unknown
    draws: Mapping[str, Floats] | None
    draws_are: str
    failed: int  # refits that gave no draw
    estimated: bool  # false where the estimates are only the means of the draws
    ranges: Mapping[str, tuple[float, float]]
    levels: Mapping[str, tuple[str, ...]]
    restrictions: Mapping[str, Expr]
    omits: tuple[str, ...]
    loglik: float | None
    units: str | None
    source: str
    notes: tuple[str, ...]  # caveats, which every table repeats

    def __init__(
        self,
        model: GLMM,
        estimates: Any = None,
        cov: Any = None,
        *,
        se: Any = None,
        corr: Any = None,
        draws: Any = None,
        draws_are: str = "given draws",
        failed: int = 0,
        ranges: Any = None,
        levels: Any = None,
        restrictions: Mapping[str, Any] | None = None,
        omits: Iterable[str] = (),
        loglik: float | None = None,
        units: str | None = None,
        source: str = "",
        notes: Iterable[str] = (),
    ) -> None:
        if not isinstance(model, GLMM):
            raise ModelError(f"a Fit needs a GLMM, not {type(model).__name__}")
        if estimates is None and draws is None:
            raise ModelError("a Fit needs estimates or draws")
        if not isinstance(failed, Integral) or failed < 0:
            raise ModelError(f"failed must be a count, not {failed!r}")
        values = None if estimates is None else given.read_estimates(estimates, model)
        if values == {}:
            raise ModelError("a Fit needs the estimate of at least one parameter")
        if draws is not None:
            draws = given.read_draws(draws, model, values)
        if values is None:
            values = {name: float(column.mean()) for name, column in draws.items()}
        for requirement, met in given.requirements_met(model, {k: np.array([v]) for k, v in values.items()}):
            if not met.all():
                raise ModelError(f"at the estimates: {requirement.reason}")
        vars(self).update(
            model=model,
            estimates=values,
            cov=given.read_covariance(list(values), cov, se, corr),
            draws=draws,
            draws_are=draws_are,
            failed=int(failed),
            estimated=estimates is not None,
            levels=given.read_levels(levels),
            restrictions={name: to_expr(value) for name, value in (restrictions or {}).items()},
            omits=tuple(omits),
            loglik=loglik,
            units=units,
            source=source,
            notes=(notes,) if isinstance(notes, str) else tuple(notes),
        )
        numeric = self._symbols.difference(rows.factor_of(self.levels))
        vars(self)["ranges"] = given.read_ranges(ranges, numeric)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.estimates)

    @cached_property
    def _symbols(self) -> frozenset[str]:
        return (self.model.names | names_in(*self.restrictions.values())).difference(self.estimates)

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The columns that rows may have."""
        factors = rows.factor_of(self.levels)
        return tuple(sorted({factors.get(name, name) for name in self._symbols}))

    @cached_property
    def plug_in(self) -> GLMM:
        """The model with the estimates in place of its parameters."""
        return self.model.subs(self.estimates)

    def read(self, data: Any, also_numeric: Iterable[str] = ()) -> Columns:
        """A DataFrame, a mapping or a file as columns."""
        return columns_of(data, {*self._symbols, *also_numeric}, self.levels, broadcast=True)

    def encode(self, data: Any) -> dict[str, Floats]:
        """Rows as values for the model's symbols, as in `fit.mean().evaluate(fit.encode(rows))`."""
        return rows.encode(self.read(data), sorted(self.model.names.difference(self.estimates)), self.levels)

    def with_draws(
        self, draws: Any, *, failed: int = 0, draws_are: str = "given draws", notes: Iterable[str] = ()
    ) -> "Fit":
        """The same estimates, with intervals from a table of posterior or bootstrap draws."""
        kept = {name: value for name, value in self.__getstate__().items() if name != "estimated"}
        changed = {"draws": draws, "failed": failed, "draws_are": draws_are, "notes": (*self.notes, *notes)}
        return Fit(**{**kept, **changed, "estimates": self.estimates if self.estimated else None})

    @staticmethod
    def from_statsmodels(result: Any) -> "Fit":
        """From a result of `MixedLM`, `BinomialBayesMixedGLM` or `PoissonBayesMixedGLM`."""
        from marginalize.fitted.importers.statsmodels_fits import from_statsmodels

        return from_statsmodels(result)

    predict = results.predict
    predict_contrast = results.predict_contrast
    predict_slope = results.predict_slope
    predict_icc = results.predict_icc
    plot = plots.plot
    bootstrap = bootstrap

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (hasattr(GLMM, name) or name in GLMM.__annotations__):
            raise AttributeError(f"'Fit' object has no attribute {name!r}")
        return getattr(self.plug_in, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(GLMM) if not name.startswith("_"))})

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __repr__(self) -> str:
        errors = np.full(len(self.estimates), np.nan) if self.cov is None else np.sqrt(np.diag(self.cov))
        if self.draws is not None:
            errors = np.array([column.std(ddof=1) for column in self.draws.values()])
        width = max(map(len, self.estimates), default=0)
        lines = [
            f"Fit: {self.model.family.name}, {self.model.link.name} link{self.source and '; ' + self.source}"
        ]
        for (name, value), se in zip(self.estimates.items(), errors, strict=True):
            lines.append(f"  {name:{width}} {value:12.6g}" + ("" if np.isnan(se) else f"  (se {se:.3g})"))
        for name in self.covariates:
            seen = "{:g} to {:g}".format(*self.ranges[name]) if name in self.ranges else "range not given"
            lines.append(f"  covariate {name}: {', '.join(self.levels.get(name, [seen]))}")
        if self.model.effects:
            lines.append(f"  effects: {', '.join(self.model.effects)}")
        if self.loglik is not None:
            lines.append(f"  log-likelihood: {self.loglik:.5f}")
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])
