"""Whole documents: the model, each quantity's derivation, a numerical check and a table of values."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import sympy
from sympy import Expr

from marginalize.render import equations, prose
from marginalize.render.displays import Row
from marginalize.render.escaping import missing_glyphs
from marginalize.render.lines import SPACE
from marginalize.render.maths import digits
from marginalize.render.names import natural
from marginalize.render.outline import Named
from marginalize.render.tables import Column, tables
from marginalize.render.writers import Latex
from marginalize.symbolic.building import symbol

ExactPoint = Mapping[str, Expr]
QUANTITY = "value"  # the key of the quantity's own unit


@dataclass(frozen=True)
class Check:
    """Two computations of one value that were found to agree to `digits`, each with how it was made."""

    point: ExactPoint
    values: tuple[tuple[Decimal, str], ...]
    digits: int


@dataclass(frozen=True)
class Entry:
    """One quantity. Its `values` are at the document's points."""

    writer: Latex
    remarks: tuple[str, ...] = ()
    check: Check | None = None
    values: tuple[Decimal, ...] = ()


@dataclass
class _Said:
    """What the reader knows by now."""

    model: Hashable = None
    sentences: set[str] = field(default_factory=set)
    names: dict[str, Expr] = field(default_factory=dict)

    def once(self, sentence: str) -> str:
        is_new = sentence not in self.sentences
        self.sentences.add(sentence)
        return sentence if is_new else ""

    def new(self, definitions: Sequence[Named]) -> list[Named]:
        fresh = [d for d in definitions if self.names.get(d.symbol.name) != d.value]
        self.names.update((d.symbol.name, d.value) for d in fresh)
        return fresh


def body(entries: Sequence[Entry], title: str | None, units: Mapping[str, str]) -> list[str]:
    """The blocks from the title to the last derivation, in the writers' format."""
    first, said = entries[0].writer, _Said()
    own = prose.listed(dict.fromkeys(e.writer.phrase(e.writer.outline.subject.title) for e in entries))
    blocks = [first.heading(prose.capitalised(own) if title is None else first.text(title), 1)]
    models = list(dict.fromkeys(_identity(entry.writer) for entry in entries))
    for entry in entries:
        writer = entry.writer
        number = f" {models.index(_identity(writer)) + 1}" * (len(models) > 1)
        blocks += _model(writer, f"Model{number}", said, units)
        own = prose.capitalised(writer.phrase(writer.outline.subject.title))
        blocks.append(writer.heading(own if len(entries) > 1 else "Derivation", 2))
        blocks += map(writer.phrase, entry.remarks)
        blocks += _derivation(writer, said)
    return [block for block in blocks if block]


def _model(writer: Latex, heading: str, said: _Said, units: Mapping[str, str]) -> Iterator[str]:
    outline, subject = writer.outline, writer.outline.subject
    laws = equations.laws(writer)
    identity = _identity(writer)
    assumptions = [
        text for text in _assumptions(writer) if identity != said.model or text not in said.sentences
    ]
    assumed = f"We assume that {prose.listed(assumptions)}." if assumptions else ""
    if identity == said.model or not (laws or subject.predictor is not None):
        said.sentences.update(assumptions)
        yield assumed
        return
    parts = []
    if subject.predictor is not None:
        predictor = outline.named(subject.predictor)
        definitions = said.new(outline.definitions([predictor]))
        rows = [Row("", writer.printer(predictor)), *equations.where(equations.defined(writer, definitions))]
        parts += [prose.model(writer), writer.display(equations.punctuated(rows))]
    if laws:
        several = len(laws) > 1 or len(outline.laws[0].effects) > 1
        effects = (
            "random effects are independent, with"
            if laws[1:]
            else "random effects have"
            if several
            else "random effect has"
        )
        parts += [
            f"The {effects} distribution{'s' * bool(laws[1:])}",
            writer.display(equations.punctuated(laws)),
        ]
    own_units = {name: unit for name, unit in units.items() if name in outline.names}
    yield writer.heading(heading, 2)
    yield writer.paragraph(*parts, assumed, said.once(prose.units(writer, own_units)))
    said.model = identity
    said.sentences.update(assumptions)


def _assumptions(writer: Latex) -> Iterator[str]:
    """A lower and an upper bound on one thing make one statement."""
    statements = writer.outline.assumptions
    lower = {s.lhs: s for s in statements if isinstance(s, sympy.Gt | sympy.Ge) and s.rhs.is_number}
    upper = {s.lhs: s for s in statements if isinstance(s, sympy.Lt | sympy.Le) and s.lhs in lower}
    for statement in statements:
        if statement in upper.values():
            low = lower[statement.lhs]
            relation = "<" if isinstance(low, sympy.Gt) else r"\le"
            yield writer.inline(f"{writer.flat(low.rhs)} {relation} {writer.flat(statement)}")
        elif statement not in (lower[bounded] for bounded in upper):
            yield writer.maths(statement)


def _derivation(writer: Latex, said: _Said) -> Iterator[str]:
    outline, subject = writer.outline, writer.outline.subject
    parts = []
    if subject.notation:
        notation = writer.inline(equations.left_side(writer))
        parts += [f"We want the {writer.phrase(subject.title)}, {notation}.", said.once(prose.target(writer))]
    parts += [said.once(writer.phrase(note)) for note in subject.notes]
    if definitions := said.new(outline.definitions(outline.in_steps)):
        meanings = (f"{writer.maths(d.symbol)} be {writer.phrase(d.meaning)}" for d in definitions)
        rows = equations.punctuated(equations.defined(writer, definitions))
        parts += [f"Let {prose.listed(meanings)}:", writer.display(rows), "Then"]
    else:
        parts.append("We have")
    rows = [*equations.steps(writer), *equations.where(equations.defined(writer, outline.integrals))]
    parts += [writer.display(equations.punctuated(rows)), prose.glossary(writer, outline.in_steps, said.once)]
    yield writer.paragraph(
        *parts, said.once(prose.how(writer)) if outline.is_open else "", *_existence(writer)
    )


def _existence(writer: Latex) -> Iterator[str]:
    outline = writer.outline
    quantity = writer.phrase(outline.subject.quantity)
    for condition in outline.conditions:
        reason = writer.phrase(condition.reason)
        if condition.holds is sympy.false:
            yield f"The {quantity} does not exist: {reason}."
        else:
            claim = f"The {quantity} exists" if condition.existence else "The formula holds"
            yield f"{claim} provided that {writer.maths(condition.holds)}; otherwise {reason}."
    if not outline.conditions and not outline.is_open and outline.integrates:
        yield f"The {quantity} exists with no further condition."


def _number(value: Decimal) -> str:
    """All the digits, in positional form unless that takes many zeros."""
    if not value or -5 <= value.adjusted() < len(value.as_tuple().digits):
        return digits(f"{value:f}")
    mantissa, _, exponent = f"{value:e}".partition("e")
    return digits(mantissa, int(exponent))


def _point(writer: Latex, point: ExactPoint, names: Sequence[str]) -> str:
    return prose.listed(
        writer.inline(f"{writer.flat(symbol(n))} {SPACE}= {writer.typed(point[n])}") for n in names
    )


def _names(writer: Latex, point: ExactPoint) -> list[str]:
    return sorted(point, key=lambda name: (writer.outline.style.is_covariate(name), natural(name)))


def _label(entries: Sequence[Entry], entry: Entry) -> str:
    """The notation of a quantity or else its name, with the number of its model or its case if others share it."""

    def plain(writer: Latex) -> str:
        subject = writer.outline.subject
        if subject.notation:
            return writer.notation(subject.notation)
        return writer.remark([prose.capitalised(subject.quantity)])

    label = plain(entry.writer)
    alike = [other for other in entries if plain(other.writer) == label]
    if len(alike) == 1:
        return label
    models = list(dict.fromkeys(_identity(other.writer) for other in entries))
    if len({_identity(other.writer) for other in alike}) == len(alike):
        return rf"{label}{SPACE}\text{{, model {models.index(_identity(entry.writer)) + 1}}}"
    return rf"{label}{SPACE}\text{{, case {alike.index(entry) + 1}}}"


def _identity(writer: Latex) -> Hashable:
    """Equal for the quantities of one model."""
    subject = writer.outline.subject
    return subject.family, subject.link, subject.predictor, writer.outline.laws


def _checks(entries: Sequence[Entry]) -> Iterator[str]:
    checked = [(entry, entry.check) for entry in entries if entry.check]
    if not checked:
        return
    writer = entries[0].writer
    point = {name: value for _, check in checked for name, value in check.point.items()}
    rows = [
        Row("" if i else _label(entries, entry), f"= {_number(value)}", writer.remark([f"({how})"]))
        for entry, check in checked
        for i, (value, how) in enumerate(check.values)
    ]
    start = f"At {_point(writer, point, _names(writer, point))}, two" if point else "Two"
    least = min(check.digits for _, check in checked)
    yield writer.heading("Numerical check", 2)
    yield writer.paragraph(
        f"{start} separate computations agree to {least} significant digit{'s' * (least > 1)}:",
        writer.display(equations.punctuated(rows)),
    )


def _values(
    entries: Sequence[Entry], points: Sequence[ExactPoint], units: Mapping[str, str]
) -> Iterator[str]:
    if not entries[0].values:
        return
    writer = entries[0].writer

    def head(latex: str, key: str) -> str:
        return writer.inline(latex) + (f" ({writer.text(units[key])})" if key in units else "")

    names = _names(writer, points[0])
    varying = [name for name in names if len({point[name] for point in points}) > 1]
    fixed = [name for name in names if name not in varying]
    keys = [
        Column(head(writer.flat(symbol(n)), n), tuple(writer.inline(writer.typed(p[n])) for p in points))
        for n in varying
    ]
    values = [
        Column(head(_label(entries, e), QUANTITY), tuple(writer.inline(_number(value)) for value in e.values))
        for e in entries
    ]
    yield writer.heading("Values", 2)
    yield f"The values are rounded to the digits shown{f', at {_point(writer, points[0], fixed)}' if fixed else ''}."
    yield from tables(keys, values, writer.line)


def document(
    entries: Sequence[Entry], points: Sequence[ExactPoint], title: str | None, units: Mapping[str, str]
) -> str:
    """A file for pdfLaTeX that needs only amsmath and amssymb."""
    writer = entries[0].writer
    blocks = [*body(entries, title, units), *_checks(entries), *_values(entries, points, units)]
    text = "\n\n".join(blocks)
    preamble = [
        r"\documentclass{article}",
        r"\usepackage{amsmath,amssymb}",
        rf"\setlength{{\textwidth}}{{{writer.line:g}em}}",
        r"\setlength{\oddsidemargin}{\dimexpr(\paperwidth-\textwidth)/2-1in\relax}",
        r"\addtolength{\topmargin}{-0.6in}",
        r"\addtolength{\textheight}{1.2in}",
        r"\setlength{\parindent}{0pt}",
        r"\setlength{\parskip}{0.5em}",
        r"\setlength{\emergencystretch}{12em}",
        r"\allowdisplaybreaks",
    ]
    if missing := missing_glyphs(text):
        preamble += [
            "% pdfLaTeX has no font for these characters, so it prints their code points.",
            r"\ifdefined\DeclareUnicodeCharacter",
            *(
                rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{{{\tiny[{ord(c):04X}]}}\allowbreak}}"
                for c in missing
            ),
            r"\fi",
        ]
    return "\n".join([*preamble, r"\begin{document}", "", text, "", r"\end{document}", ""])
