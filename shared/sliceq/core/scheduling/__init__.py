"""Who goes next, and where."""
