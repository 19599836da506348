"""Files of other schedulers: Slurm's configuration, and histories of jobs."""
