"""Fits from statsmodels: `MixedLM` and the Bayes mixed GLMs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
from scipy import linalg, sparse
from sympy import Expr, S

from marginalize.errors import ModelError
from marginalize.extras import require
from marginalize.fitted.importers.formulas import Design
from marginalize.fitted.importers.predictors import Builder
from marginalize.fitted.inference.intervals import square_root
from marginalize.model import GLMM, families
from marginalize.symbolic.building import locked
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.numbers import Floats


@locked
def from_statsmodels(result: Any) -> dict[str, Any]:
    """The arguments of the `Fit`."""
    kinds = {kind.__name__ for kind in type(getattr(result, "model", None)).__mro__}
    if not kinds & {"MixedLM", "BinomialBayesMixedGLM", "PoissonBayesMixedGLM"}:
        raise ModelError(
            "expected the result of fitting a MixedLM, BinomialBayesMixedGLM or PoissonBayesMixedGLM, "
            f"got {type(result).__name__}"
        )
    return _linear(result) if "MixedLM" in kinds else _bayes(result)


class _Builder(Builder):
    """With the predictor, which starts as its fixed part."""

    def __init__(self, model: Any, fixed: Sequence[str], coefficients: Any) -> None:
        pandas = require("pandas")
        self.exog = dict(zip(fixed, np.asarray(model.exog, float).T, strict=True))
        if (whole := getattr(model.data, "frame", None)) is None:
            whole = frame = pandas.DataFrame(self.exog)
        else:
            whole = pandas.DataFrame(whole)
            frame = whole if len(whole) == len(model.exog) else whole.loc[model.data.row_labels]
            if len(frame) != len(model.exog):
                raise ModelError("the rows of the fit cannot be identified: give the data a unique index")
        # scale() divides by n in patsy and by n - 1 in formulaic.
        formulaic = type(getattr(model.data, "model_spec", None)).__module__.startswith("formulaic")
        super().__init__(Design(frame, whole, ddof=int(formulaic)))
        formula = getattr(model, "formula", None)
        self.response = (
            formula.partition("~")[0].strip() if isinstance(formula, str) else str(model.endog_names)
        )
        self.formula = f": {formula}" if isinstance(formula, str) else ""
        self.predictor = S.Zero
        for (name, fitted), value in zip(self.exog.items(), np.asarray(coefficients), strict=True):
            self.predictor += self.parameter(f"beta_{name}", value) * self.design.column(name, fitted)

    def _among_fixed(self, fitted: Floats) -> Expr | None:
        if (fitted == 1).all():
            return S.One
        name = next((name for name, column in self.exog.items() if np.array_equal(column, fitted)), None)
        return None if name is None else self.design.column(name, fitted)

    def effects(self, names: Sequence[str], Z: Floats, cov: Any, group: str, clusters: Any) -> None:
        effects = [self.name(f"b_{name}") for name in names]
        for effect, name, fitted in zip(effects, names, Z.T, strict=True):
            column = self._among_fixed(fitted)
            self.predictor += effect * (self.design.column(name, fitted) if column is None else column)
        self.law(Normal(effects, cov=cov), group, clusters)

    def component(self, name: str, label: str, Z: Any, variance: Expr) -> None:
        """A variance component is one effect if each row draws on one of its columns, by the same slope."""
        if ((Z != 0).sum(axis=1) > 1).any():
            raise ModelError(
                f"the variance component {name} cannot be reproduced, as a row has several of its effects: "
                "write it without an intercept, like '0 + C(group)'"
            )
        fitted = np.asarray(Z.sum(axis=1), float).ravel()
        if (column := self._among_fixed(fitted)) is None:
            column = self.design.checked(name, self.design.pieces(label)[0], fitted)
        self.predictor += (effect := self.name(f"b_{name}")) * column
        # A row whose slope is zero is in no column, and tells nothing of the nesting.
        clusters = np.asarray((Z != 0) @ np.arange(1, Z.shape[1] + 1)).ravel()
        alike = (
            key
            for key, own in self.clusters.items()
            if _same_clusters(own[clusters > 0], clusters[clusters > 0])
        )
        group = next(alike, name)
        self.law(Normal(effect, var=variance), group, self.clusters.get(group, clusters))

    def fit(
        self, link: str, family: Any, cov: Floats | None, source: str, notes: Sequence[str]
    ) -> dict[str, Any]:
        model = GLMM(self.predictor, link=link, family=family, random=self.laws)
        found = {"estimates": self.values, "cov": cov, "response": self.response, "notes": notes}
        return {**self.arguments(model), **found, "source": f"statsmodels {source}{self.formula}"}


def _same_clusters(first: Any, second: Any) -> bool:
    pairs = len(np.unique(np.column_stack([first, second]), axis=0))
    return pairs == len(np.unique(first)) == len(np.unique(second))


def _require_unscaled(result: Any) -> None:
    """With scale_fe, statsmodels never moves the intercept back, nor rescales the covariance.

    The result does not record the option. But the optimiser's last value is that of the reported estimates
    only if the columns were left as they are.
    """
    model, found = result.model, result.optim_retvals
    spread = np.asarray(result.cov_params())
    value = (
        model.vb_elbo(result.params, np.sqrt(spread))
        if spread.ndim == 1
        else model.logposterior(result.params)
    )
    if not abs(value + found.fun) <= 1e-10 * (1 + abs(found.fun)):
        raise ModelError(
            "these estimates are not those that the fitter found. That happens with scale_fe=True, for which "
            "statsmodels reports a wrong intercept and covariance: fit again without it"
        )


def _bayes(result: Any) -> dict[str, Any]:
    _require_unscaled(result)
    model = result.model
    built = _Builder(model, model.fep_names, result.fe_mean)
    Z = sparse.csc_array(model.exog_vc)
    for index, (name, log_sd) in enumerate(zip(model.vcp_names, result.vcp_mean, strict=True)):
        own = np.flatnonzero(model.ident == index)
        label = model.vc_names[own[0]] if model.vc_names is not None else name
        built.component(name, label, Z[:, own], sympy.exp(2 * built.parameter(f"log_sd_{name}", log_sd)))
    link, family = ("logit", "bernoulli") if type(model.family).__name__ == "Binomial" else ("log", "poisson")
    source, cov = type(model).__name__, np.asarray(result.cov_params())
    if cov.ndim == 1:
        note = "fit_vb's variances are not used, as they understate the uncertainty severalfold"
        return built.fit(link, family, None, f"{source}, variational Bayes", [note])
    size = len(built.values)
    notes = ["fit_map takes the joint mode with the effects, which can be far from the marginal posterior's"]
    notes += [] if result.optim_retvals.success else ["the fitter did not converge"]
    return built.fit(link, family, cov[:size, :size], f"{source}, posterior mode", notes)


def _linear(result: Any) -> dict[str, Any]:
    model = result.model
    free = result.freepat
    if result.cov_pen is not None or model.fe_pen is not None or (free and not np.all(free.fe_params)):
        raise ModelError("a MixedLM with penalties or with coefficients held fixed is not supported")
    if np.linalg.matrix_rank(model.exog / np.abs(model.exog).max(axis=0).clip(1e-300)) < model.k_fe:
        raise ModelError("the columns of the design are collinear, so the coefficients are not identified")
    built = _Builder(model, model.exog_names[: model.k_fe], result.fe_params)
    size, clusters = model.k_re, np.unique(model.groups, return_inverse=True)[1]
    frame = built.design.frame
    named = (name for name in frame.columns if np.array_equal(frame[name].to_numpy(), model.groups))
    group = str(next(named, "group"))
    pattern = np.tril(np.ones((size, size)) if free is None else free.cov_re) != 0
    if size:
        reported = np.asarray(result.cov_re)
        factor = np.linalg.qr(square_root(reported).T).R.T
        factor *= np.where(np.diag(factor) < 0, -1, 1)
        if not np.allclose(
            (factor * pattern) @ (factor * pattern).T, reported, 0, 1e-10 * np.abs(reported).max()
        ):
            raise ModelError("the pattern of free entries in cov_re is not supported: only blocks are")
        names = list(model.data.exog_re_names)
        L = sympy.zeros(size)
        for i, j in zip(*np.nonzero(pattern), strict=True):
            stem = f"sd_{names[0]}" if size == 1 else f"chol_{names[0]}_{i + 1}_{j + 1}"
            L[i, j] = built.parameter(stem, factor[i, j])
        built.effects(names, np.asarray(model.exog_re, float), L * L.T, group, clusters)
    order = np.argsort(np.concatenate([model.row_indices[group] for group in model.group_labels]))
    components = model.exog_vc
    for name, labels, blocks, variance in zip(
        components.names, components.colnames, components.mats, result.vcomp, strict=True
    ):
        Z = sparse.csr_array(sparse.block_diag(blocks))[order]
        built.component(name, labels[0][0], Z, built.parameter(f"sd_{name}", np.sqrt(variance)) ** 2)
    family = families.Gaussian(built.parameter("sigma", np.sqrt(result.scale)))
    cov, derivatives = _linear_covariance(
        result, pattern, np.array(list(built.values.values()))[model.k_fe :]
    )
    notes = [] if result.converged else ["the fitter did not converge"]
    found = built.fit(
        "identity", family, cov, f"MixedLM, {'restricted ' * result.reml}maximum likelihood", notes
    )
    return {**found, "cov_derivatives": dict(zip(list(built.values)[model.k_fe :], derivatives, strict=True))}


def _linear_covariance(result: Any, pattern: Any, spread: Floats) -> tuple[Floats, list[Floats]]:
    """Of the coefficients, the Cholesky entries, the components' sds and sigma; the last three are `spread`.

    statsmodels gives none for sigma, and its variances are ratios to sigma**2. So this inverts the Hessian of
    the (restricted) deviance. The coefficients have their GLS covariance, and are asymptotically independent
    of the rest. With it come its derivatives in `spread`, for Satterthwaite's degrees of freedom.
    """
    from statsmodels.tools.numdiff import approx_hess3

    model, size, entries = result.model, len(pattern), int(pattern.sum())
    data = np.column_stack([model.exog, model.endog - model.exog @ np.asarray(result.fe_params)])
    alike = defaultdict(list)  # groups with the same number of effects are handled as one array
    for index, group in enumerate(model.group_labels):
        rows = model.row_indices[group]
        blocks = [sparse.csr_array(own[index]).toarray() for own in model.exog_vc.mats]
        Z = np.column_stack([model.exog_re[rows] if size else np.empty((len(rows), 0)), *blocks])
        alike[tuple(block.shape[1] for block in blocks)].append((Z.T @ Z, Z.T @ data[rows]))
    products: list[Any] = [(widths, *map(np.array, zip(*own, strict=True))) for widths, own in alike.items()]

    def whitened(at: Floats) -> tuple[float, Floats]:
        """log det V, and the Cholesky factor of data' inv(V) data, for V = I + Z L L' Z' / sigma**2."""
        L = np.zeros((size, size))
        L[pattern] = at[:entries]
        logdet, gram = 0.0, data.T @ data
        for widths, ZZ, ZD in products:
            factor = linalg.block_diag(L, np.diag(np.repeat(at[entries:-1], widths))) / at[-1]
            inner, right = factor.T @ ZZ @ factor + np.eye(len(factor)), factor.T @ ZD
            logdet += np.linalg.slogdet(inner)[1].sum()
            gram -= np.einsum("gij,gik->jk", right, np.linalg.solve(inner, right))
        return logdet, np.linalg.cholesky(gram)

    def deviance(at: Floats) -> float:
        logdet, root = whitened(at)
        *fixed, residual = np.diag(root)
        freedom = len(data) - result.reml * len(fixed)
        return (
            logdet
            + 2 * result.reml * np.log(fixed).sum()
            + 2 * freedom * np.log(at[-1])
            + (residual / at[-1]) ** 2
        )

    typical = np.sqrt((model.exog_re**2).mean(axis=0))[np.nonzero(pattern)[0]] if size else []
    unit = spread[-1] / np.concatenate([typical, np.ones(len(spread) - entries)])
    hessian = approx_hess3(spread, deviance, epsilon=1e-3 * np.maximum(np.abs(spread), 0.3 * unit))
    at_minimum = np.linalg.eigvalsh(hessian * np.outer(unit, unit))[0] > 0

    def of_coefficients(at: Floats) -> Floats:
        root = np.linalg.inv(whitened(at)[1][:-1, :-1])
        return linalg.block_diag(at[-1] ** 2 * root.T @ root, 0 * hessian)

    cov = of_coefficients(spread)
    cov[model.k_fe :, model.k_fe :] = 2 * np.linalg.inv(hessian) if at_minimum else np.nan
    steps = np.diag(1e-4 * np.maximum(np.abs(spread), 0.3 * unit))
    return cov, [(of_coefficients(spread + h) - of_coefficients(spread - h)) / (2 * h.sum()) for h in steps]
