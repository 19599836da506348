"""A lab whose pool has agents. They say only what the test has them say."""

from sliceq.model.agents import Agent, HostReport, WorkReport
from sliceq.model.commands import AgentReports, HeartbeatsDelivered
from sliceq.model.jobs import Outcome, OutcomeStatus
from tests.support.builders import LOCATION
from tests.support.lab import Lab

AGENT_DRIVER = {"kind": "agent", "silenceSeconds": 60}
NOTICE = 30


def job(**more):
    return {"job": {"command": ["train"], **more}}


def exited(code, host=None):
    return Outcome(OutcomeStatus.FAILED if code else OutcomeStatus.SUCCEEDED, exit_code=code, host=host)


class AgentLab(Lab):
    def __init__(self, fleet=None, *, agents=True, settings=None, **pool):
        pool = {"driver": AGENT_DRIVER, "noticeSeconds": NOTICE, **pool}
        super().__init__(fleet, by_hand=True, settings=settings, **pool)
        for host in self.location.pools_of_host if agents else ():
            self.agent(host)

    def tell(self, **reports):
        start = len(self.events)
        self.simulator.submit(AgentReports(location=LOCATION, interval=15_000, **reports))
        return self.events[start:]

    def agent(self, host, chips=(), id_="one", **health):
        """It reports for the first of the host's pools that has agents."""
        pools = [self.location.fleet.pools[name] for name in self.location.pools_of_host.get(host, ())]
        is_second_pool = len(pools) > 1 and not pools[0].has_agents
        return self.tell(hosts=(HostReport(host, Agent(id_, "cgroup", **health), tuple(chips), is_second_pool),))

    def heartbeats(self, until, *hosts):
        """These agents call every 15 s, and the others never."""
        for second in range(self.simulator.now // 1000 + 15, until + 1, 15):
            self.at(second)
            self.tell(heard=hosts)
            self.simulator._decide(self.location, [HeartbeatsDelivered(self.simulator.now)])

    def submit(self, id_, type_="gpu-8", *, start=True, job_fields=None, **options):
        events = self.ask(id_, type_, body=job(**job_fields or {}), **options)
        if start and id_ in self and self[id_].state == "PROVISIONING":
            self.work(id_)
        return events

    def work(self, id_, *hosts, **report):
        progress = self[id_].progress
        work = (WorkReport(self.name(id_), progress.order, host, **report) for host in hosts or progress.running)
        return self.tell(work=tuple(work))

    def exit(self, id_, code=0, *hosts):
        for host in hosts or self[id_].progress.running:
            self.work(id_, host, gone=True, outcome=exited(code, host))

    def stop(self, id_, *hosts):
        """Its agents have ended it."""
        self.work(id_, *hosts, gone=True, outcome=Outcome(OutcomeStatus.CANCELLED, signal=15))

    def ending(self, id_):
        resource = self[id_]
        return resource.state, resource.reason, resource.cause, resource.outcome and resource.outcome.status

    def host(self, host):
        status = self.location.hosts.get(host)
        return (status.state, status.cause) if status else "UP"
