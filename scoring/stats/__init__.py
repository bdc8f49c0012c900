"""How sure a figure is: intervals, comparisons, composites, noise and races."""
