"""Status: holds every request's current state in a Faust table, and serves all that is read."""
