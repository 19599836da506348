"""The agent's protocol under bad weather: real agents, status and core, on a virtual clock and in one process."""
