"""The commands that make, show and change requests and their jobs."""
