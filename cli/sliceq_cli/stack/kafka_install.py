"""Java, and Apache Kafka's jars: fetched once, and checked at each start."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rich.progress import track

from sliceq import SliceqError
from sliceq.runtime.environment import cache_folder
from sliceq_cli.output import console, note

KAFKA_VERSION = "4.2.2"
"""4.3.0 to 4.4.0 lose commits. scripts/pin_kafka.py writes the sums of a version."""

_PINS = Path(__file__).with_name("kafka.sha256")
_MIRROR = "SLICEQ_MAVEN_MIRROR"
_OLDEST_JAVA = 17
_CURE = f"install Java {_OLDEST_JAVA} or later (Debian: default-jre-headless), or use your own Kafka with --kafka"


class _Pin(NamedTuple):
    sha256: str
    path: PurePosixPath
    """In a Maven repository."""

    def matches(self, jar: Path) -> bool:
        return jar.is_file() and hashlib.sha256(jar.read_bytes()).hexdigest() == self.sha256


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


def kafka_jars() -> list[Path]:
    """One that is missing or has changed is fetched. Whatever else is in their folder is left out."""
    folder = cache_folder() / f"kafka-{KAFKA_VERSION}"
    pins = [_Pin(sha256, PurePosixPath(path)) for sha256, path in map(str.split, _PINS.read_text().splitlines())]
    try:
        if wanted := [pin for pin in pins if not pin.matches(folder / pin.path.name)]:
            _download(wanted, folder)
    except (OSError, RuntimeError) as error:
        cause = re.sub(r"//[^/]*@", "//", str(error).splitlines()[0])[:200]  # a mirror's URL may hold a password
        raise SliceqError(
            f"Could not fetch Apache Kafka into {folder} ({cause}); try again, set {_MIRROR}, or use --kafka."
        ) from None
    return [folder / pin.path.name for pin in pins]


def _download(pins: list[_Pin], folder: Path) -> None:
    """Each jar appears whole and checked, so two starts at once need no lock."""
    from jgo.maven import MavenContext

    folder.parent.mkdir(0o755, parents=True, exist_ok=True)
    folder.mkdir(0o755, exist_ok=True)
    mirror = os.environ.get(_MIRROR, "").rstrip("/")
    note(f"Fetching Apache Kafka {KAFKA_VERSION}, once.")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        maven = MavenContext(repo_cache=Path(scratch), remote_repos={"mirror": mirror} if mirror else None)
        for pin in track(pins, "Downloading", console=console(stderr=True), transient=True):
            *group, artifact, version, name = pin.path.parts
            jar = maven.project(".".join(group), artifact).at_version(version).artifact().resolve()
            if not pin.matches(jar):
                raise RuntimeError(f"{name} does not have its pinned SHA-256 sum")
            jar.chmod(0o644)
            jar.replace(folder / name)


def class_path(jars: list[Path]) -> str:
    return os.pathsep.join(map(str, jars))
