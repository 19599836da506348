"""The formats of what is stored. sliceq reads all of them, and writes only its own."""

FIRST = 1
CURRENT = 3
FAIR_SHARE = 3
"""The first in which use counts only while others wait, and a resumable request has one limit for all attempts."""
