"""Array operations with bounds on their errors, and over intervals."""
