"""The Python client."""

from sliceq.client.client import DEFAULT_PROJECT, DEFAULT_URL, Client, Json

__all__ = ["DEFAULT_PROJECT", "DEFAULT_URL", "Client", "Json"]
