"""Runs that outlive their terminal, here or as Ray jobs."""
