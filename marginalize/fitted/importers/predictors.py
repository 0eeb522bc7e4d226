"""A predictor from a Python fitter's design, term by term."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sympy import Expr

from marginalize.fitted.importers.formulas import Design
from marginalize.model import GLMM
from marginalize.symbolic.building import symbol
from marginalize.symbolic.laws import Normal
from marginalize.symbolic.nodes.binding import fresh_name


class Builder:
    """Collects the parameters and effects of a fit, under names that the data do not use."""

    def __init__(self, design: Design) -> None:
        self.design, self.taken = design, set(map(str, design.frame.columns))
        self.values: dict[str, Any] = {}  # each parameter's estimate, or its draws
        self.laws: list[Normal] = []
        self.groups: dict[str, list[str]] = {}
        self.clusters: dict[str, NDArray[Any]] = {}

    def name(self, stem: str) -> Expr:
        self.taken.add(name := fresh_name(stem, self.taken))
        return symbol(name)

    def parameter(self, stem: str, value: Any) -> Expr:
        self.values[(own := self.name(stem)).name] = value
        return own

    def law(self, law: Normal, group: str, clusters: NDArray[Any]) -> None:
        """`clusters` tells the rows' levels of the grouping factor apart."""
        self.laws.append(law)
        self.groups.setdefault(group, []).extend(effect.name for effect in law.effects)
        self.clusters[group] = clusters

    def arguments(self, model: GLMM) -> dict[str, Any]:
        """Those of `Fit` that describe the design."""
        ranges = {name: ends for name, ends in self.design.ranges.items() if name in model.names}
        known = {"model": model, "ranges": ranges, "levels": self.design.levels, "groups": self.groups}
        return {**known, **_nesting(self.clusters)}


def _nesting(clusters: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    nested, per_row = {}, []
    for name, own in clusters.items():
        _, first, codes = np.unique(own, return_index=True, return_inverse=True)
        nested[name] = [key for key, other in clusters.items() if np.array_equal(other, other[first][codes])]
        per_row += [name] * (len(first) == len(own))
    return {"nested": nested, "per_row": per_row}
