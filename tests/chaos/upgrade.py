"""The upgrade of separate services, as docs/upgrading.md gives it."""

import sys

from tests.chaos.site import AGENTS, WORKERS
from tests.chaos.workload import SILENCE_SECONDS

_STOPPED_SECONDS = 3


def upgrade_services(site):
    site.stop(WORKERS)
    site.wait(_STOPPED_SECONDS)
    site.start_from(sys.executable, WORKERS)
    site.until(site.workers_are_ready, "the new services did not start")
    site.wait(2 * SILENCE_SECONDS)  # in which an old agent's host must not count as lost


def upgrade_agents(site, workload):
    for name in AGENTS:
        site.stop([name])
        site.start_from(sys.executable, [name])
    workload.await_hosts()
    workload.note("upgraded")
