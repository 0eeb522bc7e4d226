"""From a SymPy expression to code that gives a number or a graph at each point."""
