"""Kafka plumbing that the services share."""
