"""Finding out what is wrong with a system, rewriting its state from the events, and restoring an export."""
