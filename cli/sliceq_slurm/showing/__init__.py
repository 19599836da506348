"""From what status says to what Slurm prints. Nothing here has I/O."""
