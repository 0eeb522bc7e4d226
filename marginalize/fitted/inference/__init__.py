"""Intervals, bands and p-values, and the bootstrap."""
