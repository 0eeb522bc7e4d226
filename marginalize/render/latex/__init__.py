"""Formulas as LaTeX that stays inside the margin."""
