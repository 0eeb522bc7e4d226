"""The design: columns of data as arrays, and expressions in them in doubles."""
