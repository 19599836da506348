import time

from sliceq.model.times import Millis


def now() -> Millis:
    return time.time_ns() // 1_000_000
