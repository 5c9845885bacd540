"""Describe each plot once, as a `Chart`, and draw it with Matplotlib or as SVG."""
