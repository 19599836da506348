"""The protocol between status and hosts."""
