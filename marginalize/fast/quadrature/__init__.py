"""Integrals at many points at once."""
