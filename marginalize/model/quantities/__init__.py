"""The quantities of a model, each an expression in its effects."""
