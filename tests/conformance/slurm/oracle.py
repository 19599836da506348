"""Debian's Slurm, in a network namespace of its own."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.processes import eventually
from tests.support.slurm import Shell

CONFIGURATION = """
ClusterName=oracle
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
MailProg=/bin/true
Epilog=/bin/true
MessageTimeout=60
KillWait=3
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SelectType=select/cons_tres
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
"""
ONE_NODE = """
SelectTypeParameters=CR_CPU
NodeName=h1 NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# It gives out nodes that it believes to be starting up, so those need no daemon.
WITH_NO_DAEMONS = """
ResumeProgram=/bin/true
SuspendProgram=/bin/true
SuspendTime=86400
ResumeTimeout=60000
SlurmdTimeout=0
NodeName=DEFAULT State=CLOUD
"""
# Slurm resolves addresses only where one besides 127.0.0.1 exists.
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec sleep infinity"
PATH = f"{os.environ['PATH']}:/usr/sbin"


def is_available():
    return os.geteuid() == 0 and all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "sbatch"))


@contextmanager
def slurm(folder: Path, site=None):
    """With one real node of 8 CPUs, or else with the nodes and partitions of `site`, on which nothing runs."""
    (folder / "state").mkdir()
    (folder / "spool").mkdir()
    common = CONFIGURATION.format(host=socket.gethostname().partition(".")[0], folder=folder)
    (folder / "slurm.conf").write_text(common + (WITH_NO_DAEMONS + site if site else ONE_NODE))
    variables = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": PATH}
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, **options))
            stack.callback(process.kill)
            return process

        network = start("unshare", "--net", "sh", "-c", NETWORK, stdout=subprocess.PIPE)
        assert network.stdout.readline()
        within, log = ("nsenter", f"--net=/proc/{network.pid}/ns/net"), stack.enter_context((folder / "log").open("w"))
        start(*within, "slurmctld", "-D", stdout=log, stderr=log)
        shell = Shell(folder, variables, within)
        if site:
            eventually(lambda: "UP" in shell.run("timeout 1 scontrol ping").stdout)
        else:
            start(*within, "slurmd", "-D", "-N", "h1", stdout=log, stderr=log)
            eventually(lambda: shell.run("sinfo -h -o %t").stdout == "idle\n")
            stack.callback(shell.run, 'scancel -u root; is_empty() { [ -z "$(squeue -h)" ]; }; await is_empty')
        yield shell
