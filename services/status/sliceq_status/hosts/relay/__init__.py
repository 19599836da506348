"""`logs`, `use` and `exec`: users' streams to agents. `sliceq.hosts.relay` has the agents' side of the protocol."""
