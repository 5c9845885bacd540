"""Analyse a Rashomon set: its groups, gaps, intervals, curves and changes."""
