"""A derivation's record as LaTeX, Markdown and plain text."""

from marginalize.render.reports.console import plain, steps_text

__all__ = ["plain", "steps_text"]
