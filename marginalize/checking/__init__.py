"""Checking other implementations against reference values, and tables of those values."""

from marginalize.checking.compare import assert_accurate, check
from marginalize.checking.report import Report
from marginalize.checking.results import check_results
from marginalize.checking.table import Table, read_table
from marginalize.checking.tabulate import write_table

__all__ = ["Report", "Table", "assert_accurate", "check", "check_results", "read_table", "write_table"]
