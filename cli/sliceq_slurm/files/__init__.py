"""From slurm.conf, gres.conf, topology.conf and `sacctmgr dump` to a fleet file."""
