"""From what Slurm's users write to a `queuedResource`. Nothing here has I/O."""
