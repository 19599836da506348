"""The provisioner: the only writer of state. It feeds the core, commits, and only then lets drivers act."""
