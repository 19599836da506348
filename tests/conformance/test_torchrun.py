"""PyTorch's own launcher, with no flags, on two hosts with agents."""

import subprocess
from pathlib import Path

import pytest

from tests.support.hosts import Hosts, fleet_with_agents

PYTORCH = "pytorch-cpu=2.14.1"
TRAIN = """
import os, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
attempt = os.environ["SLICEQ_ATTEMPT"]
print(f"sum {total.item()} of {dist.get_world_size()}", flush=True)
dist.barrier()
if dist.get_rank() == 0:
    open(f"attempt-{attempt}", "w").write("reduced\\n")
while attempt == "1":
    dist.all_reduce(torch.ones(1))
    time.sleep(0.05)
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_an_all_reduce_finds_its_peers_and_is_started_again_after_a_preemption(system, tmp_path):
    need_conda = Path(__file__).parents[2] / "scripts" / "need-conda"
    programs = subprocess.check_output([need_conda, PYTORCH], text=True).strip()
    (tmp_path / "train.py").write_text(TRAIN)
    client = system.add_location(fleet_with_agents(["127.0.0.2", "127.0.0.3"], chips=2, notice=20))
    with Hosts(client, system.url, tmp_path) as hosts:
        command = ["env", "GLOO_SOCKET_IFNAME=lo", f"{programs}/torchrun", "train.py"]
        client.submit_job("train", "gpu-4", command, workdir=tmp_path, each_host=True, tier="spot", requeue=True)
        hosts.lines("attempt-1")
        hosts.sh("urgent", "true")
        assert hosts.outcome("urgent") == ("SUCCEEDED", 0)
        assert hosts.outcome("train") == ("SUCCEEDED", 0)
        assert "PREEMPTED" in [step.reason for step in client.get("train").history]
        for attempt in (1, 2):
            assert [hosts.log("train", rank=rank, attempt=attempt).count("sum 10 of 4") for rank in (0, 1)] == [2, 2]
