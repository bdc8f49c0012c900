"""The launcher's side of a run: what to start where, what it may spend, and entering what comes back."""
