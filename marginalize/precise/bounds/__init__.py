"""Bounds on a graph: over a real interval, over a complex region, and along a tail."""
