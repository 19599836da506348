"""`sliceq slurm install`, and what the installed commands call. The rest is in `sliceq_slurm`."""
