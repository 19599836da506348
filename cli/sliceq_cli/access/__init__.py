"""Signing in, and the tokens file."""
