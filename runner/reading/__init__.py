"""Reading what people type: YAML, units, paths and git sources."""
