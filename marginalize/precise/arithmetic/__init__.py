"""Numbers with error bounds: mpmath and Arb behind one interface."""
