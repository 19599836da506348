"""From slurm.conf, gres.conf and topology.conf to a fleet file."""
