"""A release, installed from the project's own history into a virtual environment of its own."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from sliceq.runtime.environment import cache_folder

ROOT = Path(__file__).parents[3]
FIRST_RELEASE = "e95f7b79c0908a4800349093283bba0d61bd393c"
LAST_RELEASE = "9d543b8b34af8bdc8b6fc8562673269e5e533c24"
RELEASES = (FIRST_RELEASE, LAST_RELEASE)


class Release(NamedTuple):
    folder: Path

    @property
    def source(self):
        return self.folder / "source"

    @property
    def python(self):
        return str(self.folder / "venv/bin/python")

    @property
    def sliceq(self):
        return str(self.folder / "venv/bin/sliceq")


def install(commit):
    """Parallel workers and later runs share the result."""
    cache = cache_folder() / "released"
    cache.mkdir(parents=True, exist_ok=True)
    release = Release(cache / f"{commit}-{sys.implementation.cache_tag}")
    # A virtual environment cannot be renamed into place, so a mark says that it is whole.
    whole = release.folder / "whole"
    with FileLock(cache / "lock"):
        if not (whole.exists() and Path(release.python).exists()):
            shutil.rmtree(release.folder, ignore_errors=True)
            _build(commit, release)
            whole.touch()
    module = _run(release.python, "-c", "import sliceq; print(sliceq.__file__)").strip()
    assert Path(module).is_relative_to(release.folder), f"the release imports {module}; unset PYTHONPATH"
    return release


def _build(commit, release):
    archive = release.folder / "source.tar"
    release.source.mkdir(parents=True)
    _run("git", "archive", "--output", archive, commit, cure="A shallow clone needs `git fetch --unshallow`.")
    _run("tar", "--extract", "--file", archive, "--directory", release.source)
    archive.unlink()
    _run(sys.executable, "-m", "venv", release.folder / "venv")
    _run(release.python, "-m", "pip", "install", "--constraint", release.source / "constraints.txt", release.source)


def _run(*command, cure=""):
    result = subprocess.run(list(map(str, command)), cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{result.stdout}{result.stderr}{cure}"
    return result.stdout
