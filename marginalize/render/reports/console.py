"""A record as plain text, for a terminal."""

from collections.abc import Iterator, Sequence

from sympy import Basic

from marginalize.render.arranging import style_of
from marginalize.render.plain_text import formula
from marginalize.render.reports import prose
from marginalize.render.reports.outline import Outline
from marginalize.render.reports.unknowns import Unknown
from marginalize.render.reports.writers import Plain
from marginalize.symbolic.building import unsigned
from marginalize.symbolic.record import Record

_SUMMARY_LENGTH = 160


def plain(source: Basic | Record) -> str:
    """An expression, or a record's result, on one line. A closed form reads back as the same expression."""
    if isinstance(source, Record):
        writer = Plain(Outline(source))
        return writer.maths(unsigned(writer.outline.record.result)) + prose.where(writer, writer.outline.used)
    return formula(source, style_of([source]))


def summary(record: Record) -> str:
    text = f"{Plain(Outline(record)).title}: {plain(record)}"
    shown = text if len(text) <= _SUMMARY_LENGTH else f"{text[: _SUMMARY_LENGTH - 4]} ..."
    return f"<Derivation of the {shown}>"


def text(record: Record) -> str:
    """The target, the formula with its named parts, and the conditions."""
    writer = Plain(Outline(record))
    outline, subject = writer.outline, record.subject
    title = prose.capitalised(writer.title)
    model = [f"{subject.link} link" if subject.link else "", subject.family or ""]
    title += f" ({writer.phrase(', '.join(filter(None, model)))})" if any(model) else ""
    return "\n".join(
        [
            f"{title}:",
            f"  {writer.maths(outline.result)}",
            *_closing(writer, outline.in_formula, outline.roots),
        ]
    )


def steps_text(record: Record) -> str:
    """The chains of equalities, each line with its reason."""
    writer = Plain(Outline(record))
    outline, lines = writer.outline, []
    for chain in outline.chains:
        title = prose.capitalised(writer.title)
        lines.append(title if chain.left is None else writer.maths(chain.left))
        previous = None
        for line in chain.lines:
            lines += [f"  = {writer.maths(line.value)}"] * (line.value != previous)
            lines += [f"      [{writer.phrase(reason)}]" for reason in line.reasons]
            previous = line.value
    return "\n".join([*lines, *_closing(writer, outline.in_steps, outline.unknowns, integrals=False)])


def _closing(
    writer: Plain, shown: Sequence[Basic], unknowns: Sequence[Unknown], integrals: bool = True
) -> Iterator[str]:
    outline = writer.outline
    names = [*outline.integrals * integrals, *outline.named.used_in(shown)]
    if names or unknowns:
        yield "where"
    for unknown in unknowns:
        yield f"  {prose.solves(writer, unknown)}"
        for equation in unknown.equations[1:]:
            yield f"    that is, {writer.equation(equation)}"
            yield from (f"      [{writer.phrase(reason)}]" for reason in equation.reasons)
    yield from (f"  {name.symbol.name} = {writer.maths(name.value)}" for name in names)
    if outline.divergence:
        yield prose.how(writer)
    if outline.conditions:
        yield "provided that"
    for condition in outline.conditions:
        yield f"  {writer.maths(condition.holds)}  (otherwise {writer.phrase(condition.reason)})"
    yield from map(writer.phrase, outline.subject.notes)
