"""The lines that a textbook would put between the two sides of a step.

They are made only when a document or `verify` asks for them, from the step alone.
"""

from marginalize.rules.arguments.table import argued

__all__ = ["argued"]
