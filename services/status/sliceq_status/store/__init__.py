"""The table of all records, what is worked out from it, and how a write reaches Kafka."""
