import pytest

from sliceq.hosts.messages import Orders
from sliceq_agent.hardware import Hardware, gpu_variables, pool_name, share_of
from sliceq_agent.nvml import Gpu
from tests.support.agents import work

GPUS = [Gpu(uuid=f"GPU-{chip}", device=(195, 3 - chip)) for chip in range(4)]


@pytest.mark.parametrize(
    ("accelerators", "cores", "is_cpu", "chips", "own", "memory"),
    [
        (4, 0, False, [1, 3], [4, 5, 6, 7, 12, 13, 14, 15], 800),
        (4, 8, False, [0], [8, 9], 200),
        (4, 8, True, [0, 7], [0, 7], 200),
        (0, 16, True, [3], [3], 100),
        (0, 4, True, [3], [3], 100),
        # The fleet claims more than there is.
        (0, 32, True, [17], [1], 50),
        (32, 0, False, [31], [15], 50),
        (4, 32, False, [0], [0, 1, 2, 3], 200),
        # Its pool has left the fleet.
        (0, 0, True, [1], [1], 100),
    ],
)
def test_cores_and_memory_go_with_chips(accelerators, cores, is_cpu, chips, own, memory):
    orders = Orders(seq=1, version="", silence_seconds=60, accelerators=accelerators, cores=cores)
    share = share_of(work(chips=chips, is_cpu=is_cpu), orders, Hardware(range(16), 1600, [], 16384))
    assert (list(share.cores), share.memory_bytes) == (own, memory)


@pytest.mark.parametrize(
    ("others_are_closed", "some_are_lost", "visible"),
    [(False, False, None), (True, False, "0,1"), (False, True, "GPU-1,GPU-3")],
)
def test_cuda_is_told_of_the_same_gpus_however_it_counts(others_are_closed, some_are_lost, visible):
    variables = gpu_variables(work(chips=[1, 3]), GPUS, others_are_closed, some_are_lost)
    assert variables.get("CUDA_VISIBLE_DEVICES") == visible


@pytest.mark.parametrize(
    ("product", "pool"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA A100-SXM4-40GB", "a100"),
        ("Tesla T4", "t4"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GH200 480GB", "gh200"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
        ("NVIDIA RTX A6000", "rtxa6000"),
        ("NVIDIA TITAN V", "gpu"),
    ],
)
def test_a_pool_is_named_after_its_gpus(product, pool):
    assert pool_name(product) == pool
