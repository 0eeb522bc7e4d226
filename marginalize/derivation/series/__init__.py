"""The expansion of a quantity about zero in one of its names."""

from marginalize.derivation.series.posing import expansion

__all__ = ["expansion"]
