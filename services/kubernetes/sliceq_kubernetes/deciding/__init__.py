"""From what the cluster has and what sliceq orders, to writes and reports. Nothing here has I/O or a clock."""
