"""What a command is told of its chips."""

from sliceq.client.views import ResourceView
from sliceq.model.resource import chips_by_host

_TORCH_PORT = 29500


def environments(resource: ResourceView) -> dict[str, dict[str, str]]:
    """The variables for each host, in rank order."""
    chips, master = chips_by_host(resource.placement), resource.hosts[0]
    variables = {}
    for rank, (host, own) in enumerate(chips.items()):
        torch = {
            "MASTER_ADDR": master,
            # No two requests hold the same chip, so those that share a host get different ports.
            "MASTER_PORT": str(_TORCH_PORT + min(chips[master])),
            "NNODES": str(len(chips)),
            "NODE_RANK": str(rank),
            "NPROC_PER_NODE": str(len(own)),
        }
        variables[host] = {
            "SLICEQ_NAME": resource.name,
            "SLICEQ_ATTEMPT": str(resource.attempt),
            "SLICEQ_HOST": host,
            "SLICEQ_HOSTS": ",".join(chips),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, own)),
            **torch,
            **{f"PET_{name}": value for name, value in torch.items()},  # torchrun's defaults for its flags
        }
    return variables
