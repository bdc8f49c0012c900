"""What checks say. `grading` runs them."""
