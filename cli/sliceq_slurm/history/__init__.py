"""A cluster's recorded jobs, as a workload to simulate."""
