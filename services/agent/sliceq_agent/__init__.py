"""The agent: runs the work of one host, and watches its chips."""
