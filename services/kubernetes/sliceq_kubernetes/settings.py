"""What the controller is started with."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from sliceq.hosts.link import plain_http_problem
from sliceq.model.errors import SliceqError

_OF_A_SERVICE = re.compile(r"http://[a-z0-9-]+\.[a-z0-9-]+\.svc(\.cluster\.local)?(:[0-9]+)?")


@dataclass(frozen=True)
class Settings:
    urls: tuple[str, ...]
    location: str
    worker_id: str
    token: str | None = field(repr=False)
    tls_ca: Path | None
    kubeconfig: Path | None
    allow_unauthenticated: bool

    def __post_init__(self) -> None:
        """The cluster itself decides which pods answer to a Service's name."""
        outside = [url for url in self.urls if not _OF_A_SERVICE.fullmatch(url)]
        if not self.allow_unauthenticated and (problem := plain_http_problem(outside)):
            raise SliceqError(f"The controller will not run like this: {problem}.")
