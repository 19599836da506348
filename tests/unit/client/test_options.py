import pytest

from sliceq.api.queued_resources import queued_resource
from sliceq.model.errors import Refused


def test_a_tier_may_be_in_capitals():
    assert queued_resource("gpu-8", tier="SPOT")["spot"] == {}


def test_an_unknown_tier_is_refused_with_those_that_exist():
    with pytest.raises(Refused, match="'cheap' is unknown; use: reserved, on-demand, spot"):
        queued_resource("gpu-8", tier="cheap")
