"""What status will not launch, with tokens and a real agent. The tests share one host of two chips."""

import time
from types import SimpleNamespace

import pytest

from sliceq import Client, Refused
from sliceq.hosts.job_key import make_job_key
from tests.support.hosts import ME, Hosts, fleet_with_agents
from tests.support.processes import SLICEQ, eventually, sliceq
from tests.support.system import System

HOLD = "echo $SLICEQ_TOKEN > {0}.token; until [ -e {0}.go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def lab(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refused")
    file = folder / "tokens.yaml"

    def token(*words):
        result = sliceq("token", *words, "--tokens", file)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def start_status(key="job.key"):
        if "status" in system.workers:
            system.kill("status")
        if key:
            make_job_key(folder / key)
        system.start("status", status_flags=["--tokens", str(file), *(["--job-key", str(folder / key)] if key else [])])

    def client(secret):
        return Client(system.url, project="vision", location="lab", token=secret, retry_seconds=30)

    def user(name, *flags):
        return client(token("create", name, "--project", "vision", "--account", ME, *flags))

    with System(kafka, folder) as system:
        secret = token("create", "ops", "--operator", "--account", ME)
        token("create", "h1", "--hosts", "h1", "--out", folder / "h1.token")
        system.start("admission", "provisioner")
        start_status()
        ops = client(secret)
        ops.apply_fleet({"locations": {"lab": fleet_with_agents(["h1"])}})
        with Hosts(ops, system.url, folder, "--token-file", folder / "h1.token") as hosts:
            yield SimpleNamespace(**locals())


def hold(lab, client, name, type_="gpu-2"):
    """Runs a job until it is let go, and gives a client with that job's token."""
    client.submit_job(name, type_, ["sh", "-c", HOLD.format(name)], workdir=lab.folder)
    client.wait(name, timeout=60)
    return lab.client(*lab.hosts.lines(f"{name}.token"))


def let_go(lab, name):
    (lab.folder / f"{name}.go").touch()
    assert (lab.hosts.outcome(name), lab.ops.get(name).attempt) == (("SUCCEEDED", 0), 1)


def queue(lab, client, name):
    client.submit_job(name, "gpu-1", ["touch", name], workdir=lab.folder, retries=3)


def why_refused(lab, name):
    ended = lab.ops.wait_for_end(name, timeout=60)
    assert (ended.state, ended.cause, ended.attempt, ended.placement) == ("FAILED", "LAUNCH_REFUSED", 1, [])
    assert "ACTIVE" not in [step.state for step in ended.history]
    assert not (lab.folder / name).exists()
    if ended.is_job:
        assert (ended.outcome.status, ended.outcome.message) == ("FAILED", ended.error.message)
    return ended.error.message


def test_revoking_a_token_stops_its_jobs_token_and_all_that_waits_of_its_chain(lab):
    ada = lab.user("ada")
    (revoked,) = (line.split()[0] for line in lab.token("list", "ada").splitlines()[1:])
    parent = hold(lab, ada, "parent", "gpu-1")
    child = hold(lab, parent, "child", "gpu-1")
    queue(lab, ada, "queued")
    queue(lab, child, "grandchild")
    ada.create("chips", "gpu-1")
    queue(lab, lab.user("ada"), "of-her-new-token")
    lab.token("revoke", "ada", "--id", revoked)
    for job in (parent, child):
        with pytest.raises(Refused, match="has been revoked"):
            job.fleet()
    let_go(lab, "parent")
    let_go(lab, "child")
    for name in ("queued", "grandchild", "chips"):
        assert "the access with which ada submitted it has been revoked" in why_refused(lab, name)
    assert lab.hosts.outcome("of-her-new-token") == ("SUCCEEDED", 0)


def test_expiry_stops_nothing_even_once_the_token_is_pruned_but_leaving_the_file_does(lab):
    before, job = lab.file.read_text(), hold(lab, lab.ops, "blocker")
    grace = lab.user("grace", "--expires", "4s")
    grace.submit_job("later", "gpu-2", ["sh", "-c", f"{SLICEQ} list > listed"], workdir=lab.folder)
    queue(lab, lab.user("leaver"), "left")
    time.sleep(4)
    with pytest.raises(Refused, match="expired"):
        grace.fleet()
    lab.file.write_text(f"{before}  grace: {{projects: [vision], account: {ME}}}\n")
    assert job.whoami() == "ops"
    let_go(lab, "blocker")
    assert lab.hosts.outcome("later") == ("SUCCEEDED", 0)
    assert "leaver, is no longer a user" in why_refused(lab, "left")
    assert "no longer a user" in lab.ops.why("left").message


@pytest.mark.parametrize(("key", "words"), [("other.key", "another job key"), (None, "has no job key")])
def test_without_the_job_key_what_waits_fails_and_what_runs_is_unharmed(lab, key, words):
    runs, waits = f"runs-{key}".lower(), f"waits-{key}".lower()
    job = hold(lab, lab.ops, runs)
    queue(lab, lab.ops, waits)
    lab.start_status(key)
    lab.hosts.kill("h1")
    lab.hosts.start("h1")
    eventually(lambda: lab.ops.use(runs)[0].get("error") is None)
    with pytest.raises(Refused):
        job.fleet()
    let_go(lab, runs)
    assert words in why_refused(lab, waits)
    assert [host.held_chips for host in lab.ops.hosts()] == [0]
    lab.start_status()
