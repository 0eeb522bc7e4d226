"""The command line. Modules here import SymPy and NumPy only inside functions, so that help is quick."""
