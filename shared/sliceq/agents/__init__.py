"""What status and agents have in common."""
