"""The parts of a derivation that are pasted into someone else's text."""

from dataclasses import replace

from sympy import Basic

from marginalize.render.latex.displays import Row
from marginalize.render.latex.lines import unbroken
from marginalize.render.reports import equations, fits, prose
from marginalize.render.reports.context import Named
from marginalize.render.reports.unknowns import Unknown
from marginalize.render.reports.writers import Latex
from marginalize.symbolic.building import unsigned


def inline(writer: Latex) -> str:
    """The result written out, with no named parts and no environment."""
    printer = replace(writer.printer, integrals=True, room=float("inf"))
    roots = [rf"{row.left}{row.right}" for row in equations.solved(writer, writer.outline.used)]
    where = r",\ \text{where } " + r",\ ".join(roots) if roots else ""
    caveat = rf" \quad {text}" if (text := _caveat(writer)) else ""
    return unbroken(printer(unsigned(writer.outline.record.result)) + where + caveat)


def _caveat(writer: Latex) -> str:
    """An approximation says so wherever it is shown, unless its remainder does."""
    subject = writer.outline.subject
    if not subject.approximation or subject.remainder is not None:
        return ""
    return writer.remark([f"({subject.approximation} approximation)"])


def formula(writer: Latex) -> str:
    """The result, and what its names stand for."""
    outline = writer.outline
    # With no notation the left side is the problem, whose roots need their equations too.
    roots = outline.roots or ([] if outline.subject.notation else outline.posed)
    rows = equations.result(writer)
    return _with_names(
        writer, rows, outline.in_result, outline.integrals, roots, not outline.subject.notation
    )


def steps(writer: Latex) -> str:
    outline, rows = writer.outline, equations.steps(writer)
    display = _with_names(writer, rows, outline.in_steps, outline.integrals_in_steps, outline.unknowns, True)
    return writer.paragraph(display, fits.origin(writer), *fits.table(writer))


def _with_names(
    writer: Latex,
    rows: list[Row],
    shown: list[Basic],
    integrals: list[Named],
    roots: list[Unknown],
    with_laws: bool,
) -> str:
    outline = writer.outline
    names = equations.solved(writer, roots) + equations.defined(
        writer, [*integrals, *outline.named.used_in(shown)]
    )
    if with_laws or (outline.is_open and any(law.pdf is None for law in outline.laws)):
        names += equations.laws(writer)
    *rows, last = equations.punctuated([*equations.where(rows, names), *equations.provisos(writer)])
    caveat = _caveat(writer)
    if last.reason and caveat:
        return writer.display([*rows, last, Row("", "", caveat)])
    return writer.display([*rows, replace(last, reason=last.reason or caveat)])


def notebook(writer: Latex) -> str:
    title = writer.remark([prose.capitalised(writer.outline.subject.title)])
    body = formula(writer)
    return f"$$\n\\begin{{gathered}}\n{unbroken(title)} \\\\\n{body}\n\\end{{gathered}}\n$$"
