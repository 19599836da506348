"""The fleet and its hosts, and trying a workload on one."""
