"""The nodes' side of a run: the actor, and what passes between it and the launcher."""
