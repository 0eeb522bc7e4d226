"""Integrals of a graph, with errors that come from bounds on it and never from its samples."""
