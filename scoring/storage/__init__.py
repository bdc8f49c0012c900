"""Writing a results folder: its lock, its journal, and the Parquet that is derived from that."""
