"""The routes of the HTTP API, and `/metrics`."""
