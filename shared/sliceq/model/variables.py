"""What a command is told of its chips, in the words that each framework reads."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from sliceq.model import limits
from sliceq.model.accelerators import is_tpu
from sliceq.model.resource import hosts_in
from sliceq.model.sizes import ShareSize

_TORCH_PORT = 29500
_JAX_PORT = 31500
_TPU_PORT = 8476

_AMD_POOL = re.compile(r"mi\d", re.IGNORECASE)
_TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1", 8: "2,4,1"}

Variables = dict[str, str]


class _Share(Protocol):
    @property
    def node(self) -> str: ...
    @property
    def host(self) -> str: ...
    @property
    def chips(self) -> Sequence[int]: ...
    @property
    def cores(self) -> int | None: ...
    @property
    def memory_mib(self) -> int | None: ...
    @property
    def fraction(self) -> float | None: ...


class Grant(NamedTuple):
    """What an attempt has of one host, with all of its nodes there together."""

    chips: tuple[int, ...] = ()
    cores: int | None = None
    memory_mib: int | None = None
    fraction: float | None = None

    @property
    def size(self) -> ShareSize:
        return ShareSize(self.fraction or len(self.chips), self.cores or 0, self.memory_mib or 0)


def grants_in(placement: Iterable[_Share]) -> dict[str, Grant]:
    """By host, in rank order."""
    grants: dict[str, Grant] = {}
    for share in placement:
        so_far = grants.get(share.host, Grant())
        grants[share.host] = Grant(
            tuple(sorted({*so_far.chips, *share.chips})),
            (so_far.cores or 0) + (share.cores or 0) or None,
            (so_far.memory_mib or 0) + (share.memory_mib or 0) or None,
            (so_far.fraction or 0) + (share.fraction or 0) or None,
        )
    return grants


def variables_by_host(
    name: str,
    attempt: int,
    pool: str,
    placement: Sequence[_Share],
    port_slot: int | None = None,
    is_cpu: bool = False,
    for_launchers: bool = True,
) -> dict[str, Variables]:
    """Hosts in rank order."""
    grants, first = grants_in(placement), placement[0].host
    torch_port, jax_port = _ports(grants[first], port_slot, is_cpu)
    node_on = {share.host: share.node for share in placement}
    slices = {node: hosts_in(share for share in placement if share.node == node) for node in set(node_on.values())}
    all_hosts, variables = _listed(grants), {}
    for rank, (host, grant) in enumerate(grants.items()):
        own = list(grant.chips)
        torch = {
            "MASTER_ADDR": first,
            "MASTER_PORT": str(torch_port),
            "NNODES": str(len(grants)),
            "NODE_RANK": str(rank),
            "NPROC_PER_NODE": str(len(own) or 1),
        }
        launchers = {
            **torch,
            **{f"PET_{key}": value for key, value in torch.items()},  # torchrun's defaults for its flags
            "JAX_COORDINATOR_ADDRESS": f"{first}:{jax_port}",
        }
        variables[host] = {
            "SLICEQ_NAME": name,
            "SLICEQ_ATTEMPT": str(attempt),
            "SLICEQ_HOST": host,
            "SLICEQ_HOSTS": all_hosts,
            **_for_size(grant),
            **(launchers if for_launchers else {}),
            **_for_gpus(pool, [] if is_cpu else own),
            **(_for_tpus(host, own, slices[node_on[host]]) if is_tpu(pool) else {}),
        }
    return variables


def _ports(first: Grant, port_slot: int | None, is_cpu: bool) -> tuple[int, int]:
    """Requests that share a host differ in their first chip, and count up, or else in their slot, and count down."""
    if port_slot is not None:
        return _TORCH_PORT - 2 * port_slot - 1, _TORCH_PORT - 2 * port_slot - 2
    offset = min(first.chips, default=0) + limits.CHIPS_PER_HOST * is_cpu  # a host may have both kinds
    return _TORCH_PORT + offset, _JAX_PORT + offset


def _listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


def _for_size(grant: Grant) -> Variables:
    sizes = {
        "SLICEQ_JOB_CORES": grant.cores,
        "SLICEQ_JOB_MEMORY_MIB": grant.memory_mib,
        "SLICEQ_JOB_FRACTION": grant.fraction,
    }
    return {name: str(size) for name, size in sizes.items() if size}


def _for_gpus(pool: str, chips: list[int]) -> Variables:
    """A fleet does not say who made its chips, so these are right for either maker.

    HIP counts among the chips that ROCR leaves it, by its own variable or else by CUDA's. Some programs for AMD's chips
    insist that those two agree.
    """
    renumbered = _listed(range(len(chips)))
    return {
        "CUDA_VISIBLE_DEVICES": renumbered if _AMD_POOL.match(pool) else _listed(chips),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # nvidia-smi's order; CUDA's own puts the fastest first
        "ROCR_VISIBLE_DEVICES": _listed(chips),
        "HIP_VISIBLE_DEVICES": renumbered,
    }


def _for_tpus(host: str, chips: list[int], slice_hosts: list[str]) -> Variables:
    """The bounds of a slice of several hosts depend on its wiring, which only the hosts know."""
    variables = {
        "TPU_VISIBLE_CHIPS": _listed(chips),
        "TPU_WORKER_ID": str(slice_hosts.index(host)),
        "TPU_WORKER_HOSTNAMES": _listed(slice_hosts),
    }
    if len(slice_hosts) > 1 or len(chips) not in _TPU_BOUNDS:
        return variables
    port = _TPU_PORT + chips[0]
    return {
        **variables,
        # libtpu has an older and a newer name for each, and a host may have set either.
        **dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"), _TPU_BOUNDS[len(chips)]),
        **dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"), "1,1,1"),
        "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
        "TPU_PROCESS_PORT": str(port),
        "CLOUD_TPU_TASK_ID": "0",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # its lock is for the whole host
    }
