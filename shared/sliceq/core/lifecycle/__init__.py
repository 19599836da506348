"""What commands, drivers' reports and deadlines do to a request."""
