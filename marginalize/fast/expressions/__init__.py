"""From a SymPy expression to a tape of array operations, in forms that do not cancel."""
