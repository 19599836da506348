import pytest

from benchmarks import traces

pytestmark = pytest.mark.timeout(600)


@pytest.mark.slow
def test_first_come_order_reproduces_phillys_waits_on_every_row(reference_data):
    result = traces.philly(reference_data / "traces")
    assert (result["started"], result["rowsThatDiffer"]) == (151_816, 0)


@pytest.mark.slow
def test_waits_on_itp_stay_low_for_large_jobs_too(reference_data):
    result = traces.itp(reference_data / "traces")
    assert result["started"] == result["jobs"] == 69_351
    assert result["meanWaitSeconds"] <= 5_835
    assert result["largeMeanWaitSeconds"] <= 34_150
