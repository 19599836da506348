"""python -m tests.protocol agents|kubernetes [FIRST [COUNT]]: runs those seeds, and exits 1 if any fails.

One alone tells its story.
"""

import sys
import traceback
from collections import Counter

from tests.protocol.judge import Violation
from tests.protocol.world import WORLDS

if sys.argv[1:2] not in [[name] for name in WORLDS]:
    sys.exit(__doc__)
kind, *numbers = sys.argv[1:]
first, count = map(int, [*numbers, 1][:2] if numbers else (0, 1000))
failures, seen = 0, Counter()
for seed in range(first, first + count):
    world, problem = WORLDS[kind](seed), None
    try:
        world.run()
    except Exception as error:
        problem = str(error) if isinstance(error, Violation) else traceback.format_exc()
    seen += world.weather.counts + world.judge.outcomes
    if count == 1:
        print(*world.judge.story, sep="\n")
    if problem:
        failures += 1
        print(f"seed {seed}: {problem}", flush=True)
print(*(f"{number:9,} {what}" for what, number in sorted(seen.items())), sep="\n")
print(f"{failures} of {count} seeds failed")
sys.exit(failures > 0)
