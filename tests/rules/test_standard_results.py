"""Standard results close, about as briefly as in print. Each value was integrated against the density."""

import json
from pathlib import Path

import pytest
import sympy

import marginalize as mg

ROWS = [json.loads(line) for line in (Path(__file__).parents[1] / "data/rules/standard_results.jsonl").open()]


def derive(row):
    return mg.expect(row["expr"], *(getattr(mg, kind)(names, **given) for kind, names, given in row["laws"]))


def operations(expr):
    """A repeated part counts once, as when a paper names it."""
    parts, (rest,) = sympy.cse(expr)
    return sum(sympy.count_ops(part) for _, part in parts) + sympy.count_ops(rest)


def allowed(row):
    printed = sympy.sympify(row["printed"], {name: sympy.Symbol(name) for name in row["at"]})
    return 1.15 * operations(printed) + 2


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_a_standard_result(row):
    result = derive(row)
    assert result.is_closed_form
    # The formula itself, as `reference` would derive again where a condition fails.
    at = {sympy.Symbol(name): sympy.Rational(value) for name, value in row["at"].items()}
    assert float(result.expr.subs(at).evalf(20)) == pytest.approx(
        float(row["value"]), rel=10.0 ** -row["digits"]
    )
    assert float(result.reference(row["at"])) == pytest.approx(
        float(row["value"]), rel=10.0 ** -row["digits"]
    )
    # A few rows state their own length: mostly formulas that also cover signs which print leaves out.
    assert operations(result.expr) <= row.get("operations", allowed(row))
