"""Kafka, stored formats, and reading and repairing the log."""
