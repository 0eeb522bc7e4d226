"""Writing, resuming and reading reference tables."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import mpmath
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

import marginalize as mg
from marginalize.checking import tabulate

DATA = Path(__file__).parents[1] / "data" / "checking"
PROBIT = mg.expect("Phi(mu + b)", mg.Normal("b", sd="sigma"))
LOGIT = mg.expect("expit(mu + b)", mg.Normal("b", sd="sigma"))
BOX = {"mu": (-50, 5), "sigma": (0, 3)}
PINNED = {"mu": [0.1, -40.0, 5e-324, 1 / 3], "sigma": [1.0, 0.0, 2.5, -1.0]}
each_format = pytest.mark.parametrize("suffix", [".csv", ".json"])


@each_format
def test_values_lie_within_their_errors_and_inputs_round_trip(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    table = mg.write_table(path, PROBIT, BOX, points=30, digits=25)
    assert mg.read_table(path) == table
    assert list(tmp_path.iterdir()) == [path]
    if suffix == ".csv":
        records = list(csv.DictReader(path.read_text().splitlines()))
    else:
        records = [{**row["at"], **row} for row in json.loads(path.read_text())["rows"]]
    assert [(float(r["mu"]), float(r["sigma"])) for r in records] == [row.inputs for row in table.rows]
    with mpmath.workdps(60):
        for record in records:
            truth = mpmath.ncdf(float(record["mu"]) / mpmath.hypot(1, float(record["sigma"])))
            assert abs(mpmath.mpf(record["value"]) - truth) <= mpmath.mpf(record["error"]) <= truth * 1e-24


@each_format
def test_version_1_is_pinned(tmp_path, suffix):
    stored = mg.read_table(DATA / f"version1{suffix}")
    assert (stored.names, stored.digits, stored.certified) == (("mu", "sigma"), 20, False)
    assert stored.points.T.tolist() == list(PINNED.values())
    with mpmath.workdps(40):
        assert stored.rows[1].value == mpmath.nstr(mpmath.ncdf(-40), 20, strip_zeros=False)
    assert stored.failed == stored.rows[3:]
    assert stored.text(suffix) == (DATA / f"version1{suffix}").read_text()
    fresh = mg.write_table(tmp_path / f"t{suffix}", PROBIT, PINNED, digits=20)
    assert fresh.expression == stored.expression
    assert [(r.value, r.error) for r in fresh.rows] == [(r.value, r.error) for r in stored.rows]


def test_same_bytes_on_any_executor(tmp_path):
    mg.write_table(tmp_path / "a.csv", LOGIT, BOX, points=20)
    with ThreadPoolExecutor(3) as pool:
        mg.write_table(tmp_path / "b.csv", LOGIT, BOX, points=20, executor=pool)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_same_bytes_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    mg.write_table(tmp_path / "here.json", LOGIT, BOX, points=12)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path / "dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        mg.write_table(tmp_path / "there.json", LOGIT, BOX, points=12, executor=client.get_executor())
        assert cluster.scheduler.n_tasks >= 8
    assert (tmp_path / "here.json").read_bytes() == (tmp_path / "there.json").read_bytes()


def test_an_interrupted_run_resumes_with_nothing_lost(tmp_path, monkeypatch):
    whole = mg.write_table(tmp_path / "whole.csv", PROBIT, BOX, points=20)
    compute, calls = tabulate.compute_row, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return compute(*arguments)

    monkeypatch.setattr(tabulate, "compute_row", interrupted)
    path = tmp_path / "t.csv"
    with pytest.raises(KeyboardInterrupt):
        mg.write_table(path, PROBIT, BOX, points=20)
    assert not path.exists()
    (journal,) = tmp_path.glob("*.partial")
    journal.write_bytes(journal.read_bytes()[:-9])  # as after a power cut
    mg.write_table(path, PROBIT, BOX, points=20)
    assert len(calls) == len(whole.rows) + 2
    assert path.read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert not journal.exists()


@pytest.mark.parametrize("change", [{"digits": 21}, {"seed": 1}, {"derivation": LOGIT}])
def test_a_different_table_is_never_overwritten(tmp_path, change):
    job = {"path": tmp_path / "t.csv", "derivation": PROBIT, "over": BOX, "points": 8, "digits": 20}
    table = mg.write_table(**job)
    assert mg.write_table(**job) == table
    with pytest.raises(mg.ModelError, match="already holds a different table"):
        mg.write_table(**job | change)
    assert mg.read_table(job["path"]) == table
    assert list(tmp_path.iterdir()) == [job["path"]]


def test_other_files_and_edited_tables_are_left_alone(tmp_path):
    path = tmp_path / "t.csv"
    mg.write_table(path, PROBIT, {"mu": 0, "sigma": 1})
    for text in (path.read_text().replace("5.000", "5.001"), "a,b\n1,2\n"):
        path.write_text(text)
        with pytest.raises(mg.ModelError, match="already holds"):
            mg.write_table(path, PROBIT, {"mu": 0, "sigma": 1})
        assert path.read_text() == text


def test_a_failed_point_is_recorded(tmp_path):
    mg.write_table(tmp_path / "t.csv", mg.expect("exp(s*b)", mg.Laplace("b")), {"s": [0.5, 2]}, digits=5)
    good, bad = mg.read_table(tmp_path / "t.csv").rows
    assert (good.value, good.error) == ("1.3333e+0", "5.1e-5")
    assert (bad.value, bad.method) == ("", "failed") and bad.failure.startswith("divergent")


@each_format
@pytest.mark.parametrize(("x", "digits", "value"), [(0, 5, "0"), (-9.96, 2, "-1.0e+1"), (7, 1, "7e+0")])
def test_awkward_values(tmp_path, suffix, x, digits, value):
    mg.write_table(tmp_path / f"t{suffix}", mg.expect("x + b", mg.Normal("b", sd=1)), {"x": x}, digits=digits)
    assert mg.read_table(tmp_path / f"t{suffix}").rows[0].value == value


def test_names_stay_text(tmp_path):
    name, b = sympy.symbols("=1+1 b")
    table = mg.write_table(tmp_path / "t.csv", mg.expect(name + b, mg.Normal(b, sd=1)), {name: 1})
    assert (tmp_path / "t.csv").read_text().startswith("'=1+1,")
    assert mg.read_table(tmp_path / "t.csv") == table


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("t.txt", {}, r"\.csv or \.json"),
        ("absent/t.csv", {}, "cannot write"),
        ("t.csv", {"digits": 0}, "digits"),
        ("t.csv", {"jobs": 0}, "jobs"),
        ("t.csv", {"points": 10**6}, "limited to"),
        ("t.csv", {"derivation": mg.expect("error + b", mg.Normal("b", sd=1)), "over": {"error": 1}}, "json"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, name, options, message):
    with pytest.raises(mg.ModelError, match=message):
        mg.write_table(tmp_path / name, **{"derivation": PROBIT, "over": BOX} | options)
    assert not list(tmp_path.iterdir())


def test_a_function_is_checked_against_a_table(tmp_path):
    def probit(mu, sigma):
        return ndtr(mu / (1 + sigma**2) ** 0.5)

    table = mg.write_table(tmp_path / "t.csv", PROBIT, BOX, points=20)
    assert mg.check(probit, table).passed
    assert not mg.check(lambda mu, sigma: ndtr(mu), table).passed
    with pytest.raises(mg.ModelError, match="too coarse"):
        mg.check(probit, mg.write_table(tmp_path / "u.csv", PROBIT, BOX, points=4, digits=8))


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".json", '"version": 1', '"version": 2', "format version 2"),
        (".csv", "table,1,", "table,2,", "format version 2"),
        (".csv", r"5\.0+e-1", "0.5", "reads values as doubles"),
        (".json", "-40.0", "NaN", "not a finite"),
        (".json", r"(?s)\]\n\}", "", "not valid JSON"),
    ],
)
def test_damage_is_named(tmp_path, suffix, old, new, message):
    (tmp_path / f"t{suffix}").write_text(re.sub(old, new, (DATA / f"version1{suffix}").read_text()))
    with pytest.raises(mg.ModelError, match=message):
        mg.read_table(tmp_path / f"t{suffix}")


def test_an_added_column_is_no_input(tmp_path):
    header, *lines = (DATA / "version1.csv").read_text().splitlines()
    (tmp_path / "t.csv").write_text("\r\n".join([f"mine,{header.upper()}", *(f"1,{line}" for line in lines)]))
    assert mg.read_table(tmp_path / "t.csv") == mg.read_table(DATA / "version1.csv")


PIECES = ['"', ",", "\n", "[", "{}", "[]", "null", "true", "1e999", "9" * 400, "-", "\0", "²", "0", '"x"', ""]


@each_format
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 999), st.sampled_from(PIECES) | st.text(max_size=3)), max_size=3))
def test_only_our_errors_come_out_of_the_reader(tmp_path_factory, suffix, edits):
    tokens = re.findall(r'"[^"\n]*"|[\w.+-]+|\W', (DATA / f"version1{suffix}").read_text())
    for place, piece in edits:
        tokens[place % len(tokens)] = piece
    path = tmp_path_factory.getbasetemp() / f"fuzzed{suffix}"
    path.write_text("".join(tokens), encoding="utf-8")
    with suppress(mg.MarginalizeError):
        table = mg.read_table(path)
        assert len(mg.check(lambda **at: 0.5, table, vectorized=False).rows) == len(table.rows)
