"""What is derived from the records: which chips are free, who waits, and who has what."""
