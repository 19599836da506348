"""Jobs that a restore has paused, and that had succeeded since its export. They must not run again."""

from msgspec.structs import replace

from sliceq.core.lifecycle import tasks
from sliceq.core.lifecycle.decision import Decision
from sliceq.model.agents import SuccessReport
from sliceq.model.causes import Cause
from sliceq.model.jobs import Outcome, OutcomeStatus
from sliceq.model.lifecycle import QUEUED, Reason, State
from sliceq.model.resource import Resource


def is_in_doubt(resource: Resource) -> bool:
    return resource.pause_cause == Cause.RESTORED and resource.state in QUEUED


def on_report(decision: Decision, report: SuccessReport) -> None:
    """One host cannot speak for a job that runs on each of several."""
    resource = decision.location.find(report.name)
    if resource is None or resource.uid != report.uid or not is_in_doubt(resource):
        return
    pool, nodes = decision.location.fleet.pools[resource.spec.pool], resource.spec.nodes
    has_one_host = len(nodes) == 1 and pool.hosts_for(nodes[0].chips) == 1
    if has_one_host or not (resource.spec.job and resource.spec.job.each_host):
        tasks.set_apart(decision, report.name)
        resource = decision.location.resources[report.name]
        end_as_succeeded(decision, replace(resource, attempt=max(resource.attempt, report.attempt)), report.host)


def end_as_succeeded(decision: Decision, resource: Resource, host: str | None = None) -> None:
    outcome = Outcome(OutcomeStatus.SUCCEEDED, exit_code=0, host=host)
    decision.move(resource, State.SUSPENDED, Reason.RELEASED, Cause.JOB_ENDED, outcome=outcome)
