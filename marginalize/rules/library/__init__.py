"""The built-in rules, by subject. `rules/catalogue.py` gives their order."""
