"""The formats of what is stored. sliceq reads all of them, and writes only its own."""

FIRST = 1
CURRENT = 3
TASK_RANGES = 3
"""The first in which tasks share records, and an array remembers that a failed task's record is gone."""
FAIR_SHARE = 3
"""The first in which use counts only while others wait, and a resumable request has one limit for all attempts."""
