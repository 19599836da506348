"""What a job that came through Slurm's commands is told of its grant, in Slurm's words."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

_NUMBERED = re.compile(r"(.*?)([0-9]{0,18})")


def ranges(numbers: Iterable[str]) -> str:
    """Such as `01-03,7`. As in Slurm, a range's first number sets its width."""
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def node_list(hosts: Iterable[str]) -> str:
    """Unlike ClusterShell's, it keeps the order, since frameworks take the first host for rank 0.

    It also has one pair of brackets to a name, and never one number in them: submitit and JAX read no more.
    """
    parts = [match.groups() for host in hosts if (match := _NUMBERED.fullmatch(host))]
    terms = []
    for (stem, is_numbered), group in groupby(parts, lambda part: (part[0], bool(part[1]))):
        numbers = [number for _, number in group]
        is_folded = is_numbered and len(numbers) > 1
        terms += [f"{stem}[{ranges(numbers)}]"] if is_folded else [stem + number for number in numbers]
    return ",".join(terms)


def job_variables(number: int, location: str, project: str, pool: str, hosts: Sequence[str]) -> dict[str, str]:
    return {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), str(number)),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), node_list(hosts)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(len(hosts))),
        "SLURM_CLUSTER_NAME": location,
        "SLURM_JOB_ACCOUNT": project,
        "SLURM_JOB_PARTITION": pool,
    }
