"""The parts of a derivation that are pasted into someone else's text."""

from dataclasses import replace

from sympy import Basic

from marginalize.render.latex.displays import Row
from marginalize.render.latex.lines import unbroken
from marginalize.render.reports import equations, prose
from marginalize.render.reports.naming import Named, unsigned
from marginalize.render.reports.writers import Latex


def inline(writer: Latex) -> str:
    """The result written out, with no named parts and no environment."""
    printer = replace(writer.printer, integrals=True, room=float("inf"))
    return unbroken(printer(unsigned(writer.outline.record.result)))


def formula(writer: Latex) -> str:
    """The result, and what its names stand for."""
    outline = writer.outline
    return _with_names(
        writer, equations.result(writer), outline.in_result, outline.integrals, not outline.subject.notation
    )


def steps(writer: Latex) -> str:
    return _with_names(
        writer, equations.steps(writer), writer.outline.in_steps, writer.outline.integrals_in_steps, True
    )


def _with_names(
    writer: Latex, rows: list[Row], shown: list[Basic], integrals: list[Named], with_laws: bool
) -> str:
    outline = writer.outline
    names = equations.defined(writer, [*integrals, *outline.named.used_in(shown)])
    if with_laws or (outline.is_open and any(law.pdf is None for law in outline.laws)):
        names += equations.laws(writer)
    return writer.display(equations.punctuated([*rows, *equations.where(names), *equations.provisos(writer)]))


def notebook(writer: Latex) -> str:
    title = writer.remark([prose.capitalised(writer.outline.subject.title)])
    body = formula(writer).removeprefix("$$\n").removesuffix("\n$$")
    return f"$$\n\\begin{{gathered}}\n{unbroken(title)} \\\\\n{body}\n\\end{{gathered}}\n$$"
