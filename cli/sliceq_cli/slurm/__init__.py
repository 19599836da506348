"""The commands of Slurm, as clients of the HTTP API. They load neither click nor pydantic unless they must."""
