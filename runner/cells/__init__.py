"""A task in an arm: its identity, its sandboxes, and what stands in its way."""
