"""A location's records, the fold that changes them, and when each request next needs attention."""
