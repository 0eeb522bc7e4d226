"""Solving for a name: posing the equation, inverting it, and showing that its root is the only one."""
