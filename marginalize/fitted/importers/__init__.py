"""Fits from other programs."""
