import pytest

from sliceq.agents.messages import Ending
from tests.support.agents import work


@pytest.mark.parametrize(
    ("shell", "ending"),
    [
        ("true", Ending(status="SUCCEEDED", exit_code=0)),
        ("exit 7", Ending(status="FAILED", exit_code=7)),
        ("kill -PIPE $$", Ending(status="FAILED", signal=13)),
    ],
)
def test_a_job_is_reported_as_it_ended(status, shell, ending):
    assert status.run(work(shell)) == ending
