"""Where a shape fits on some hosts. It knows nothing of who goes first."""
