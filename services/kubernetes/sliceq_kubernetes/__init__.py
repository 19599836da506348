"""The controller: one agent for all the Nodes of a Kubernetes cluster. `deciding` is pure; the rest is I/O."""
