"""The last release's separate services and agents are upgraded under the chaos workload, with tokens."""

import pytest

from tests.chaos.history import read_notes
from tests.chaos.job_rules import is_end, job_events, no_job_is_lost
from tests.chaos.run import begin_workload, heal_and_judge
from tests.chaos.site import AGENTS, AGENTS_LOCATION, BROKERS, Site
from tests.chaos.upgrade import upgrade_agents, upgrade_services
from tests.support.builders import verb

ACROSS = ("across1", "across2")


@pytest.mark.timeout(900)
def test_an_upgrade_under_load_loses_no_command_and_ends_no_job(last_release, tmp_path):
    def heard_from():
        """Since the upgrade, once that is over."""
        notes = read_notes(workload.journal)
        since = next((index for index, note in enumerate(notes) if note.word == "upgraded"), 0)
        return {note.job for note in notes[since:]}

    def jobs_have_run():
        """Any six of the seeded ones, since a given one may expire before it starts."""
        heard = heard_from()
        return set(ACROSS) <= heard and len(heard) >= len(ACROSS) + 6

    with Site(tmp_path, brokers=BROKERS[:1]) as site:
        site.start(python=last_release.python)
        site.start_from(last_release.python, AGENTS)
        workload = begin_workload(site, seed=1, is_release=True)
        for id_ in ACROSS:
            workload.submit(id_, seconds=900, max_run=1800)
        with workload.running():
            site.until(jobs_have_run, "no jobs ran under the release")
            sent_before = set(workload.sent)
            upgrade_services(site)
            meanwhile = workload.acknowledged - sent_before
            with site.client(location=AGENTS_LOCATION) as client:
                told = {(host.state, "upgrade" in host.reason) for host in client.hosts() if host.host in AGENTS}
            upgrade_agents(site, workload)
            site.until(lambda: set(ACROSS) < heard_from(), "the jobs did not go on")
            for id_ in ACROSS:
                workload.ended.add(id_)
                workload.publish(verb("release", id_, at=AGENTS_LOCATION))
        violations, figures, history = heal_and_judge(site, workload)

    assert [*violations, *no_job_is_lost(history)] == []
    assert told == {("DRAINING", True)}
    assert len(meanwhile) > 20
    assert min(figures["grants"], figures["driver calls"], figures["outcomes"]["SUCCEEDED"]) > 0
    ends = [event["data"] for job, event in job_events(history.events) if job in ACROSS and is_end(event["data"])]
    assert [(end["attempt"], end["outcome"]["status"]) for end in ends] == [(1, "CANCELLED")] * len(ACROSS)
