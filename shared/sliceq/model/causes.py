"""Causes say more than a reason or a state, whose sets are closed. The set is open: readers pass over new ones."""

from enum import StrEnum


class Cause(StrEnum):
    """Those that this release gives. Fields are plain text, since operators and later releases give others."""

    # A host is DOWN, or a request has lost one.
    STOP_FAILED = "STOP_FAILED"
    RESET_FAILED = "RESET_FAILED"

    # A request waits.
    OLDER_REQUEST = "OLDER_REQUEST"
    HOLD = "HOLD"
    CLAIM = "CLAIM"
    NO_BACKFILL = "NO_BACKFILL"
    NEXT_PASS = "NEXT_PASS"
    SEARCH_GAVE_UP = "SEARCH_GAVE_UP"
