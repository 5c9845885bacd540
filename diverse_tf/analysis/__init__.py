"""What follows from a set: its groups, gaps, intervals, curves and changes."""
