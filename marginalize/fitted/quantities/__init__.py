"""Quantities as functions of rows and parameters, with their gradients."""
