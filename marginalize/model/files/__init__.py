"""Model files, and the laws, calls and ranges that people type there and on the command line."""
