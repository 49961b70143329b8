"""The chart of `timeline`: its layout, and the two ways to draw it."""
