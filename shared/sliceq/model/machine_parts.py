"""How a machine's cores and memory are divided between its accelerators and its `cpu` pool."""


def memory_for_accelerators(cores: int, pool_cores: int, accelerators: int) -> float:
    """From 0 to 1: as much as they have of the cores. A fleet may claim all of those, or more, for the `cpu` pool."""
    return (cores - pool_cores) / cores if cores > pool_cores else 0.5 if accelerators else 0


def cores_for_accelerators(cores: int, pool_cores: int, accelerators: int) -> int:
    """Each has at least one, if need be the same as another's."""
    return max(cores - pool_cores if cores > pool_cores else cores, accelerators)
