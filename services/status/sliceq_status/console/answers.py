"""A response that is made once, and not sent again to a browser that has it."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from fastapi import Request, Response


class Reply(NamedTuple):
    body: bytes
    etag: str

    @classmethod
    def of(cls, body: bytes) -> "Reply":
        return cls(body, f'"{hashlib.blake2b(body, digest_size=12).hexdigest()}"')


def respond(request: Request, answer: Reply, media_type: str, headers: Mapping[str, str]) -> Response:
    headers = {**headers, "ETag": answer.etag}
    if answer.etag in request.headers.get("If-None-Match", ""):  # a proxy that compresses puts W/ before it
        return Response(status_code=304, headers=headers)
    return Response(answer.body, media_type=media_type, headers=headers)
