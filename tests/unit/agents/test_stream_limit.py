from contextlib import ExitStack, suppress

import pytest

from sliceq import Refused
from sliceq.hosts.stream_limit import StreamLimit


def take_all(stack, limit, caller):
    count = 0
    with suppress(Refused):
        while True:
            stack.enter_context(limit.holding(caller))
            count += 1
    return count


@pytest.mark.parametrize(("room", "counts"), [(1000, [20, 20, 20]), (32, [16, 8, 4])])
def test_callers_at_their_limits_leave_room_for_the_next(room, counts):
    limit = StreamLimit(20, room)
    for _ in range(2):
        with ExitStack() as stack:
            assert [take_all(stack, limit, caller) for caller in "abc"] == counts
