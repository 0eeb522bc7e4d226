"""A paper's notation: bold vectors and matrices, and subscripts for the cluster and the observation."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from marginalize.errors import ModelError
from marginalize.render.latex.names import PRIME, symbolic

RESPONSE = "Y"
ZERO, IDENTITY = "`0", "`I"  # names that text cannot spell, for the mean and the matrix of a vector effect
FIXED = {ZERO: r"\mathbf{0}", IDENTITY: r"\mathbf{I}"}
_SUBSCRIPTED = re.compile(r"(.*?)_(?:\{((?:[^{}]|\{[^{}]*\})*)\}|(\w))")
_BOLD = re.compile(r"\\(?:mathbf|boldsymbol)\{(\\?\w+)\}")


def read_index(index: object) -> str:
    if index is not None and not (isinstance(index, str) and re.fullmatch("[A-Za-z]{1,4}", index)):
        raise ModelError(f"index is the letters of the subscripts, such as 'ij', not {index!r}")
    return index or ""


def _parts(latex: str) -> tuple[str, str]:
    """The base and the subscript."""
    match = _SUBSCRIPTED.fullmatch(latex) if r"\_" not in latex else None
    return (match[1], match[2] or match[3] or "") if match else (latex, "")


def _subscripted(base: str, subscript: str) -> str:
    return f"{base}_{{{subscript}}}" if subscript else base


def bold(latex: str) -> str:
    base, subscript = _parts(latex)
    base = base.replace(r"\mathrm", r"\mathbf") if r"\mathrm" in base else base
    if r"\mathbf" not in base:
        base = rf"\boldsymbol{{{base}}}" if base.startswith("\\") else rf"\mathbf{{{base}}}"
    return _subscripted(base, subscript)


def transposed(latex: str) -> str:
    return f"{{{latex}}}'" if "^" in latex or latex.endswith("'") else f"{latex}'"


def entry(latex: str, *indices: int) -> str:
    """An entry is a scalar, so it is not bold."""
    place = ",".join(map(str, indices))
    if latex.startswith("("):
        return _subscripted(latex, place)
    base, subscript = _parts(
        _BOLD.sub(
            lambda own: own[1] if own[1][0] == "\\" or not own[1][1:] else rf"\mathrm{{{own[1]}}}", latex
        )
    )
    return _subscripted(
        base if "_" not in base else f"{{{base}}}", ",".join(filter(None, (subscript, place)))
    )


@dataclass(frozen=True)
class Subscripts:
    """`index` is "ij" for observation j of cluster i, or empty. The covariates x_j and x_k have `labels`."""

    index: str
    labels: tuple[str, ...]

    @property
    def cluster(self) -> str:
        return self.index[:-1] or self.index

    def of_observation(self, label: str = "") -> str:
        return (self.index[:-1] + label) if label else self.index

    def covariate(self, latex: str) -> str:
        base, own = _parts(latex)
        return _subscripted(
            base, self.of_observation(own) if own in self.labels else _joined(own, self.index)
        )

    def effect(self, latex: str) -> str:
        base, own = _parts(latex)
        return _subscripted(base, _joined(own, self.cluster))

    def responses(self, latex: str) -> dict[str, str]:
        """Y, and the Y_1 and Y_2 of a covariance or a contrast."""
        base, own = _parts(latex)
        first, second = self.labels if len(self.labels) == 2 else "12"
        return {
            RESPONSE: latex if own else _subscripted(base, self.index),
            f"{RESPONSE}_1": _subscripted(base, self.of_observation(first)),
            f"{RESPONSE}_2": _subscripted(base, self.of_observation(second)),
        }


def _joined(own: str, index: str) -> str:
    return own + "," * bool(own and index and not own.isdigit()) + index


def labels_of(covariates: Collection[str], vectors: Collection[str]) -> tuple[str, ...]:
    """The subscripts that tell observations apart: the letters of t_j and t_k, and any of a vector."""
    found = {(name in vectors, _parts(symbolic(name))[1]) for name in covariates}
    return tuple(sorted({own for is_vector, own in found if len(own) == 1 and (is_vector or own.isalpha())}))


def decorated(
    table: Mapping[str, str],
    typed: Mapping[str, str],
    arrays: Collection[str],
    covariates: Collection[str],
    effects: Collection[str],
    subscripts: Subscripts,
) -> dict[str, str]:
    """The LaTeX of each name. What the user `typed` is not made bold, and keeps any subscript of its own."""
    found = {**table, **FIXED}
    for name in sorted(table, key=len):
        if name in arrays and name.endswith(PRIME) and name[:-1] in found:
            # The prime of an independent copy would read as a transpose.
            base, subscript = _parts(found[name[:-1]])
            found[name] = _subscripted(rf"\tilde{{{base}}}", subscript)
            continue
        latex = bold(table[name]) if name in arrays and name not in typed else table[name]
        if subscripts.index and not (name in typed and "_" in latex):
            if name in covariates:
                latex = subscripts.covariate(latex)
            elif name in effects:
                latex = subscripts.effect(latex.removesuffix("'")) + "'" * latex.endswith("'")
        found[name] = latex
    return found
