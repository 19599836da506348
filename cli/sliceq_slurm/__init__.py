"""All that speaks Slurm: its commands, as clients of the API, and the readers of its files."""
