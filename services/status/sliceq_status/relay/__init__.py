"""`logs`, `use` and `exec`: users' streams to agents. `sliceq.agents.relay` has the agents' side of the protocol."""
