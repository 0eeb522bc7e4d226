"""From a question about some rows to a table."""
