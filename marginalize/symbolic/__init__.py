"""The vocabulary that every other part shares: numbers, expressions, laws, expectations and steps."""
