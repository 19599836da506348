import pytest

from tests.sabotage.breaks import BREAKS, CORE, ROOT


@pytest.mark.parametrize("name", BREAKS)
def test_each_way_to_break_the_scheduler_still_applies(name):
    assert (ROOT / CORE / BREAKS[name].file).read_text().count(BREAKS[name].right) == 1
