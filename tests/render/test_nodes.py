"""Averages over rows and roots, in records that are built by hand."""

from itertools import pairwise

import numpy as np
from sympy import S, exp, log, sqrt

import marginalize as mg
from marginalize.render import plain, steps_text
from marginalize.render.reports import console, documents, fragments, prose
from marginalize.render.reports.numerics import Entry
from marginalize.render.reports.outline import Outline
from marginalize.render.reports.writers import Latex, Plain
from marginalize.symbolic.building import symbol
from marginalize.symbolic.conditions import Condition
from marginalize.symbolic.functions import Phi, expit
from marginalize.symbolic.nodes.expectation import Expectation
from marginalize.symbolic.nodes.root import Root
from marginalize.symbolic.nodes.row_average import EveryRow, RowAverage
from marginalize.symbolic.nodes.row_table import RowTable
from marginalize.symbolic.record import Definition, Record, Step, Subject

a, b, p, v, x, delta = map(symbol, ["a", "b", "p", "v", "x", "Delta"])
LAW = mg.Normal("b", var="v")
TABLE, OTHER = (RowTable.merged({"x": np.arange(float(size))}) for size in (9, 12))


def record(*forms, subject=None, conditions=(), requirements=(), outer=lambda node: node):
    pairs = pairwise(forms)
    steps = tuple(Step("rule", old, new, outer(new), f"reason {i}") for i, (old, new) in enumerate(pairs))
    return Record(subject or Subject(), outer(forms[0]), outer(forms[-1]), steps, conditions, requirements)


def averaged():
    return record(
        RowAverage(Expectation(Phi(a + 2 * x + b), LAW), TABLE),
        RowAverage(Phi((a + 2 * x) / sqrt(1 + v)), TABLE),
        subject=Subject(definitions=(Definition("eta", a + 2 * x, "the fixed part"),)),
        conditions=(Condition(EveryRow(a + 2 * x > 0, TABLE), "it diverges"),),
        requirements=(Condition(EveryRow(x * v >= 0, TABLE), "a variance is negative"),),
    )


def open_root():
    return record(Root(Expectation(expit(delta + b), LAW) - p, delta, 0), outer=lambda root: exp(a + root))


def simplified_root():
    forms = Expectation(Phi(delta + b), LAW), Phi(delta / sqrt(1 + v))
    return record(*(Root(form + delta - p, delta) for form in forms))


def solved_root():
    forms = Expectation(exp(delta + b), LAW), exp(delta + v / 2)
    return record(*(Root(form - p, delta) for form in forms), log(p) - v / 2)


def root_in_rows():
    return record(RowAverage(Root(delta + exp(delta) - x, delta), TABLE) / RowAverage(x, OTHER))


def test_an_average_stays_one_when_a_name_hides_its_columns():
    text = console.text(averaged())
    assert "mean_rows[Phi(eta/sqrt(1 + v))]" in text and "eta > 0 in every row" in text
    assert "= mean_rows[E[Phi(eta + b); b ~ Normal(mean=0, var=v)]]" in steps_text(averaged())
    assert "the average over 9 distinct rows of x" in prose.methods(Plain(Outline(averaged())))


def test_a_root_is_a_name_with_its_equation_stated_once():
    assert plain(simplified_root()) == "Delta, where Delta solves Delta + Phi(Delta/sqrt(1 + v)) = p"
    assert plain(solved_root()) == "log(p) - v/2"
    assert "that is, exp(Delta + v/2) = p" in steps_text(solved_root())
    assert "= p with Delta >= 0" in console.text(open_root())
    assert "an integral in one dimension" in prose.methods(Plain(Outline(open_root())))
    assert r"\exp(" in fragments.steps(Latex(Outline(open_root()), {}, 40))
    for build in (open_root, simplified_root, solved_root):
        latex = fragments.steps(Latex(Outline(build()), {}, 40))
        assert latex.count("solves") == 1 and r"\Delta &= \Delta" not in latex


def test_roots_and_tables_are_told_apart():
    both = record(Root(delta + exp(delta) - p, delta) - delta * Root(delta**3 + delta - S.One, delta))
    assert {"Delta1", "Delta2"} == {own.symbol.name for own in Outline(both).roots}
    text = console.text(root_in_rows())
    assert "mean_rows1" in text and "mean_rows2" in text and "for each x" in text


def test_the_nodes_compile(pdflatex):
    builds = averaged, open_root, simplified_root, solved_root, root_in_rows
    writers = [Latex(Outline(build()), {}, 32.5) for build in builds]
    document = documents.document([Entry(writer) for writer in writers], [], None, {})
    parts = [
        part
        for writer in writers
        for part in (fragments.steps(writer), fragments.formula(writer), prose.methods(writer))
    ]
    pdflatex(document.replace(r"\end{document}", "\n\n".join([*parts, r"\end{document}"])))
