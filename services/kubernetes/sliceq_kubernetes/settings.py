"""What the controller is started with."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    urls: tuple[str, ...]
    location: str
    worker_id: str
    token: str | None = field(repr=False)
    tls_ca: Path | None
    kubeconfig: Path | None
