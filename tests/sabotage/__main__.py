"""python -m tests.sabotage [WORDS]: breaks the scheduler in each way, and exits 1 unless a test notices."""

import contextlib
import io
import multiprocessing
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.sabotage.breaks import BREAKS
from tests.support import patches

_ROOT = Path(__file__).parents[2]
_TESTS = [str(_ROOT / "tests/unit/core"), str(_ROOT / "tests/unit/explain")]
_SIGNS_OF_A_STALE_BREAK = (AttributeError, NameError, TypeError)


class Failure(NamedTuple):
    test: str
    misfit: str | None


class _Watcher:
    """A plugin for pytest."""

    failure = None

    def pytest_runtest_makereport(self, item, call):
        if call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            self.failure = self.failure or Failure(item.nodeid, _misfit(call.excinfo))


def _misfit(error):
    """A break that has fallen behind the code raises by itself, which must not count as being noticed."""
    is_from_the_patch = any(entry.path == Path(patches.__file__) for entry in error.traceback)
    return error.exconly() if is_from_the_patch and error.errisinstance(_SIGNS_OF_A_STALE_BREAK) else None


def _run_tests(name, arguments):
    watcher, output = _Watcher(), io.StringIO()
    with patches.applied(*([BREAKS[name].patch] if name else [])), contextlib.redirect_stdout(output):
        code = pytest.main(["-qx", "--tb=no", "--hypothesis-profile=first-failure", *arguments], [watcher])
    if not watcher.failure and code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(f"the tests could not be run:\n{output.getvalue()}")
    return watcher.failure


def first_failure(name, *arguments):
    """With that break, or with none. Each run has its own process, so that no cache carries a break into the next."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_run_tests, (name, arguments))


def main(words):
    names = [name for name in BREAKS if words in name]
    if not names:
        sys.exit(f"no break has {words!r} in its name")
    noticing = []
    for name in names:
        failure = first_failure(name, "-k", BREAKS[name].noticed_by, *_TESTS) or first_failure(name, *_TESTS)
        if failure is None:
            print(f"{name}: NOT NOTICED", flush=True)
        elif failure.misfit:
            print(f"{name}: NO LONGER FITS THE CODE: {failure.misfit}", flush=True)
        else:
            print(f"{name}: {failure.test.partition('::')[2]}", flush=True)
            noticing.append(str(_ROOT / failure.test))
    if noticing and (failure := first_failure(None, *noticing)):
        sys.exit(f"{failure.test} fails with nothing broken, so it shows nothing")
    print(f"{len(noticing)} of {len(names)} breaks were noticed")
    sys.exit(len(noticing) < len(names))


main(" ".join(sys.argv[1:]))
