"""The API's JSON, defined once for the server and every client."""
