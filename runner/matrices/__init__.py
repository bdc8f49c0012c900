"""The matrix file, and what its settings make of an arm."""
