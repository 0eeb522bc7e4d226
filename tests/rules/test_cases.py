"""Known closed forms. Each value was integrated numerically, not taken from the formula."""

import json
from pathlib import Path

import mpmath
import pytest
import sympy

import marginalize as mg

ROWS = [json.loads(line) for line in (Path(__file__).parents[1] / "data/rules/closed_forms.jsonl").open()]
LAWS = {name.lower(): name for name in dir(mg)} | {"mvnormal": "Normal"}


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_closed_form(row):
    laws = [
        getattr(mg, LAWS[e["dist"].replace("_", "")])(e["symbols"], **e["params"]) for e in row["effects"]
    ]
    result = mg.expect(row["expr"], *laws)
    assert result.is_closed_form == bool(row["closed_form"])
    with mpmath.workdps(40):
        assert abs(result.reference(row["at"]).value / mpmath.mpf(row["value"]) - 1) < 10.0 ** (
            2 - row["digits"]
        )
    if row["closed_form"]:
        names = {name: sympy.Symbol(name) for name in row["assume"]}
        textbook = sympy.sympify(row["closed_form"], names)
        assert sympy.count_ops(result.expr) <= 1.5 * sympy.count_ops(textbook) + 8
    if row["condition"]:
        assert any(condition.existence for condition in result.conditions)
        for value in (result.reference, result.evaluate):
            with pytest.raises(mg.DivergentError):
                value(row["diverges_at"])
