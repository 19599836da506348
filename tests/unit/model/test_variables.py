from sliceq.model.resource import Allocation
from sliceq.model.variables import variables_by_host


def variables(pool, *shares):
    return variables_by_host("name", 1, pool, [Allocation(*share) for share in shares])


def test_cuda_counts_as_nvidia_smi_does_and_hip_among_the_chips_that_rocr_leaves():
    names = ["CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]
    for pool, cuda in [("h100", "4,5"), ("mi300x", "0,1")]:
        given = variables(pool, ("n", "h1", (4, 5)))["h1"]
        assert [given[name] for name in names] == ["PCI_BUS_ID", cuda, "4,5", "0,1"]
        assert "TPU_VISIBLE_CHIPS" not in given


def test_part_of_a_tpu_host_is_a_slice_of_its_own_with_ports_of_its_own():
    first, second = (variables("v6e", ("n", "h1", chips))["h1"] for chips in [(0, 1), (2, 3)])
    names = ["TPU_VISIBLE_CHIPS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"]
    assert [second[name] for name in names] == ["2,3", "1,2,1", "1,1,1"]
    for name in ("TPU_PROCESS_PORT", "JAX_COORDINATOR_ADDRESS", "MASTER_PORT"):
        assert first[name] != second[name]


def test_tpu_workers_count_within_their_slice_and_all_share_one_coordinator():
    given = variables("v4", *[(node, f"h{n}", (0, 1, 2, 3)) for n, node in enumerate("aabb")])
    assert [given["h3"][name] for name in ("NODE_RANK", "TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES")] == ["3", "1", "h2,h3"]
    assert "TPU_PROCESS_BOUNDS" not in given["h3"]
    assert {each["JAX_COORDINATOR_ADDRESS"] for each in given.values()} == {"h0:31500"}
