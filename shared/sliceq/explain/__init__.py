"""Why a request waits, and when it will start.

All of it is a pure function of a location's state, so it works for the past too. It puts the scheduler's verdicts into
words, or runs the core itself in a trial, and leaves the location as it was.
"""
