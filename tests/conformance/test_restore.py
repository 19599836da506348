"""A system with jobs is restored from an export that was taken before some of them ran."""

import shlex

from sliceq import Client
from tests.support.hosts import Hosts, fleet_with_agents
from tests.support.processes import eventually, sliceq
from tests.support.up import Up


def test_a_restore_repeats_no_id_and_no_job_and_ends_none_that_it_does_not_know(tmp_path):
    """The services' folder is lost, and the host with its agent's folder is not."""
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "backup.jsonl"
    fleet = {"lab": fleet_with_agents(["h1"], chips=2)}
    for folder in (old, new):
        folder.mkdir()

    def submit(name, type_="gpu-1", **options):
        script = f"echo {name} | tee -a runs; timeout 200 sh -c 'until [ -e {name}.go ]; do sleep 0.1; done'"
        return hosts.sh(name, script, type_, output="%j.out", **options)

    def finish(name):
        (tmp_path / f"{name}.go").touch()

    def runs():
        return (tmp_path / "runs").read_text().split()

    with Up(old, fleet, "--allow-unauthenticated") as up:
        hosts = Hosts(Client(up.url, project="vision", location="lab"), up.url, tmp_path).__enter__()
        submit("ran", "gpu-2", requeue=True)
        submit("waited")
        submit("late", after="waited", valid_after=3600)
        hosts.client.wait("ran", timeout=60)
        assert sliceq("replay", "--export", backup, "--kafka", up.kafka).returncode == 0
        for name in ("ran", "waited"):
            finish(name)
            assert hosts.outcome(name) == ("SUCCEEDED", 0)
        unknown = submit("unknown", "gpu-2")
        eventually(lambda: "unknown" in runs())
        hosts.kill("h1")
    with Up(new, fleet, "--allow-unauthenticated", "--restore", backup, "--job-key", old / "data/job.key") as up:
        hosts = Hosts(client := Client(up.url, project="vision", location="lab"), up.url, tmp_path)
        with hosts:
            assert hosts.outcome("ran") == ("SUCCEEDED", 0)
            eventually(lambda: len(client.hosts()[0].drained_chips) == 2)
            assert int(submit("next").uid.partition("/")[2]) > int(unknown.uid.partition("/")[2])
            assert (client.get("next").placement, client.get("late").pause_cause) == ([], "RESTORED")
            assert (hosts.outcome("waited"), hosts.log("waited")) == (("SUCCEEDED", 0), "waited\n")
            finish("next")
            finish("unknown")
            assert hosts.outcome("next") == ("SUCCEEDED", 0)
            assert runs() == ["ran", "waited", "unknown", "next"]
            assert sorted(each.read_text().strip() for each in tmp_path.glob("*.out")) == sorted(runs())

            (resume,) = (line for line in up.log.read_text().splitlines() if "--resume" in line)
            assert sliceq(*shlex.split(resume)[1:], "--url", up.url).returncode == 0
            assert (client.get("late").paused, client.get("late").awaits) == (False, [])
            assert runs().count("waited") == 1
