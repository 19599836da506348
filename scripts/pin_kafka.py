"""Pins the jars of a version of Kafka: python scripts/pin_kafka.py VERSION > cli/sliceq_cli/stack/kafka.sha256"""

import hashlib
import sys
import tempfile
from pathlib import Path

from jgo.maven import MavenContext

_ARTIFACTS = ["org.apache.kafka:kafka_2.13:{kafka}", "org.slf4j:slf4j-simple:1.7.36"]


def jars_of(version: str, folder: Path) -> list[Path]:
    """Fetches them into `folder`, which is laid out as a Maven repository."""
    maven = MavenContext(repo_cache=folder)
    direct, indirect = maven.resolver.resolve([maven.create_dependency(a.format(kafka=version)) for a in _ARTIFACTS])
    needed = [*direct, *(each for each in indirect if each.scope in ("compile", "runtime"))]
    return sorted(dependency.artifact.resolve() for dependency in needed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for jar in jars_of(sys.argv[1], Path(scratch)):
            print(f"{hashlib.sha256(jar.read_bytes()).hexdigest()}  {jar.relative_to(scratch)}")
