"""Shortens results."""
