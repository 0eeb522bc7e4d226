"""Whole documents: the model, each quantity's derivation, a numerical check and a table of values."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from marginalize.render import equations, prose
from marginalize.render.escaping import missing_glyphs
from marginalize.render.numerics import Entry, ExactPoint, checks, identity, values
from marginalize.render.outline import Named
from marginalize.render.writers import Latex
from marginalize.symbolic.laws import Law


@dataclass
class _Said:
    """What the reader knows by now."""

    model: Hashable = None
    sentences: set[str] = field(default_factory=set)
    names: dict[str, Expr] = field(default_factory=dict)
    derived: set[Expr] = field(default_factory=set)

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
    own = prose.listed(dict.fromkeys(entry.writer.title for entry in entries))
    blocks = [first.heading(prose.capitalised(own) if title is None else first.text(title), 1)]
    models = list(dict.fromkeys(identity(entry.writer) for entry in entries))
    for entry in entries:
        writer = entry.writer
        number = f" {models.index(identity(writer)) + 1}" * (len(models) > 1)
        blocks += _model(writer, f"Model{number}", said, units)
        blocks.append(writer.heading(prose.capitalised(writer.title) if entries[1:] else "Derivation", 2))
        blocks += [*map(writer.phrase, entry.remarks), _derivation(writer, said, len(entries) > 1)]
    outlines = [entry.writer.outline for entry in entries]
    if any(o.integrates for o in outlines) and not any(o.is_open or o.conditions for o in outlines):
        blocks.append("The expectations above exist with no further condition.")
    return [block for block in blocks if block]


def _model(writer: Latex, heading: str, said: _Said, units: Mapping[str, str]) -> Iterator[str]:
    outline, subject = writer.outline, writer.outline.subject
    laws = equations.laws(writer)
    model = identity(writer)
    assumptions = [text for text in _assumptions(writer) if model != said.model or text not in said.sentences]
    assumed = f"We assume that {prose.listed(assumptions)}." if assumptions else ""
    if model == said.model or not (laws or subject.predictor is not None):
        said.sentences.update(assumptions)
        yield assumed
        return
    rows, opening = laws, "Expectations are over"
    if subject.predictor is not None:
        predictor = outline.named(subject.predictor)
        rows = equations.defined(writer, said.new(outline.definitions([predictor]))) + laws
        opening = f"{prose.model(writer)} {writer.maths(predictor)}{', where' if rows else '.'}"
    parts = [opening, writer.display(equations.punctuated(rows)) if rows else ""]
    parts.append("These laws are independent." if laws[1:] else "")
    own_units = {name: unit for name, unit in units.items() if name in outline.names}
    yield writer.heading(heading, 2)
    yield writer.paragraph(*parts, assumed, said.once(prose.units(writer, own_units)))
    said.model = model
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


def _derivation(writer: Latex, said: _Said, is_headed: bool) -> str:
    outline, subject = writer.outline, writer.outline.subject
    parts = []
    if subject.notation:
        what = "" if is_headed else f"the {writer.title}, "
        parts += [
            f"The target is {what}{writer.inline(equations.left_side(writer))}.",
            said.once(prose.target(writer)),
        ]
    parts += [said.once(writer.phrase(note)) for note in subject.notes]
    if definitions := said.new(outline.definitions(outline.in_steps)):
        meanings = [
            f"{writer.maths(d.symbol)} is {writer.phrase(d.meaning)}" for d in definitions if d.meaning
        ]
        rows = equations.punctuated(equations.defined(writer, definitions), "," if meanings else ".")
        parts += [
            "Write",
            writer.display(rows),
            f"so that {prose.listed(meanings)}. Then" if meanings else "Then",
        ]
    else:
        parts.append("We have")
    rows = equations.steps(writer, said.derived) + equations.where(
        equations.defined(writer, outline.integrals_in_steps)
    )
    densities = [law.pdf for law in outline.record.result.atoms(Law) if law.pdf is not None]
    parts += [
        writer.display(equations.punctuated(rows)),
        prose.glossary(writer, outline.in_steps + densities, said.once),
    ]
    return writer.paragraph(*parts, *_existence(writer, said))


def _existence(writer: Latex, said: _Said) -> Iterator[str]:
    outline = writer.outline
    if outline.divergence:
        yield prose.how(writer)
        return
    for condition in outline.conditions:
        claim = (
            f"The {writer.phrase(outline.subject.quantity)} exists"
            if condition.existence
            else "The formula holds"
        )
        reason = f"; otherwise {writer.phrase(condition.reason)}" if condition.existence else ""
        yield f"{claim} provided that {writer.maths(condition.holds)}{reason}."
    if outline.is_open:
        yield said.once(
            "Integrals with no closed form are evaluated by numerical quadrature with error control."
        )


def document(
    entries: Sequence[Entry], points: Sequence[ExactPoint], title: str | None, units: Mapping[str, str]
) -> str:
    """A file for pdfLaTeX that needs only amsmath and amssymb."""
    writer = entries[0].writer
    blocks = [*body(entries, title, units), *checks(entries), *values(entries, points, units)]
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
        r"\renewcommand{\arraystretch}{1.15}",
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
