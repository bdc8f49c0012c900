"""One trial, from its lease to its archives."""
