"""Real agents on this machine, each under a host name of its own, talking to a real status."""

import os
import pwd
import subprocess
import sys

from tests.support.builders import location, pool
from tests.support.processes import eventually

ME = pwd.getpwuid(os.getuid()).pw_name


def fleet_with_agents(hosts, chips=2, silence=60, notice=1, **more):
    driver = {"kind": "agent", "silenceSeconds": silence}
    racks = {"r": {"hosts": list(hosts)}}
    return location({"gpu": pool(chips=chips, racks=racks, driver=driver, noticeSeconds=notice, **more)})


class Hosts:
    """On leaving, it ends all work through sliceq itself, since jobs outlive their agents."""

    def __init__(self, client, url, folder, *flags, program=(sys.executable, "-m", "sliceq_agent")):
        self.client, self.folder, self.agents = client, folder, {}
        self._command = [*program, "--url", url, "--location", client.location]
        self._command += ["--user", ME, "--allow-root", "--allow-unauthenticated", "--no-nvml", *map(str, flags)]

    def __enter__(self):
        for host in self.client.hosts():
            self.start(host.host)
        try:
            eventually(lambda: {host.state for host in self.client.hosts()} == {"UP"})
        except BaseException:
            self._stop_agents()
            raise
        return self

    def __exit__(self, *_):
        try:
            for host, process in self.agents.items():
                if process.poll() is not None:
                    self.start(host)
            for resource in self.client.list(whole_arrays=True):
                self.client.release(resource.name)
            eventually(lambda: not any(self.folder.glob("*/keepers/*")))
        finally:
            self._stop_agents()

    def start(self, host):
        with (self.folder / f"{host}.log").open("ab") as log:
            command = [*self._command, "--host", host, "--data", self.folder / host]
            self.agents[host] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self, host):
        self.agents[host].kill()
        self.agents[host].wait()

    def state(self, host):
        return next((each.state, each.cause) for each in self.client.hosts() if each.host == host)

    def sh(self, name, script, type_="gpu-1", **options):
        return self.client.submit_job(name, type_, ["sh", "-c", script], workdir=self.folder, **options)

    def outcome(self, name):
        outcome = self.client.wait_for_end(name, timeout=120).outcome
        return outcome.status, outcome.exit_code

    def log(self, name, **options):
        return b"".join(self.client.logs(name, **options)).decode()

    def lines(self, file):
        """Of a file that jobs write, once it has one."""
        path = self.folder / file
        return eventually(lambda: path.exists() and path.read_text().endswith("\n") and path.read_text().splitlines())

    def _stop_agents(self):
        for host in self.agents:
            self.kill(host)
