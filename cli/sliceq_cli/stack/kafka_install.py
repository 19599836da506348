"""Java, and Apache Kafka's jars, fetched once."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from sliceq import SliceqError
from sliceq_cli.output import console, note

KAFKA_VERSION = "4.4.0"

_ARTIFACTS = ["org.apache.kafka:kafka_2.13:{kafka}", "org.slf4j:slf4j-simple:1.7.36"]
_OLDEST_JAVA = 17
_CURE = f"install Java {_OLDEST_JAVA} or later (Debian: default-jre-headless), or use your own Kafka with --kafka"


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = (home and shutil.which("java", path=Path(home, "bin"))) or shutil.which("java")
    if not java:
        raise SliceqError(f"Java was not found, and the embedded Kafka needs it; {_CURE}.")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "((\d+)[^"]*)"', banner)
    if not version or int(version[2]) < _OLDEST_JAVA:
        found = f"is version {version[1]}" if version else "does not work"
        raise SliceqError(f"The Java at {java} {found}; {_CURE}.")
    return java


def kafka_jars(version: str = KAFKA_VERSION) -> Path:
    """The folder appears only once it is whole, so an interrupted download leaves nothing behind."""
    cache = Path(os.environ.get("SLICEQ_CACHE") or platformdirs.user_cache_dir("sliceq")).resolve()
    jars = cache / f"kafka-{version}"
    if jars.is_dir():
        return jars
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"), tempfile.TemporaryDirectory(dir=cache) as scratch:
            if not jars.is_dir():
                _download(Path(scratch), version).rename(jars)
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0][:200]
        raise SliceqError(f"Could not fetch Apache Kafka into {cache} ({cause}); try again, or use --kafka.") from None
    return jars


def _download(scratch: Path, version: str) -> Path:
    from jgo.maven import MavenContext

    jars = scratch / "jars"
    jars.mkdir()
    maven = MavenContext(repo_cache=scratch / "maven")
    note(f"Fetching Apache Kafka {version}, once.")
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True)) as progress:
        task = progress.add_task("Resolving", total=None)
        wanted = [maven.create_dependency(artifact.format(kafka=version)) for artifact in _ARTIFACTS]
        direct, indirect = maven.resolver.resolve(wanted)
        needed = [*direct, *(each for each in indirect if each.scope in ("compile", "runtime"))]
        progress.update(task, description="Downloading", total=len(needed))
        for dependency in needed:
            shutil.copy(dependency.artifact.resolve(), jars)
            progress.advance(task)
    return jars
