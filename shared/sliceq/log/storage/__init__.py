"""The stored formats, their versions and migrations."""
