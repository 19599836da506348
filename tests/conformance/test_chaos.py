import pytest

from tests.chaos.faults import timetable
from tests.chaos.run import run


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_short_run_of_faults_on_three_brokers_breaks_no_guarantee(tmp_path):
    outcome = run(tmp_path, 1, timetable(1, 8))
    assert outcome.violations == []
    assert outcome.figures["grants"] > 0
    assert outcome.figures["driver calls"] > 0
