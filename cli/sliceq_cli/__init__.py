"""The `sliceq` command."""

import atexit
import gc

# Python would spend a sixth of a short command in searching its modules for garbage: as they load, and at the exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
