"""Replies that are made once and not sent again to a browser that has them, and the console's own files as such."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fastapi import FastAPI, HTTPException, Request, Response

from sliceq_status.access.demands import Anyone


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


_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

# Trusted Types make the browser itself refuse to parse a string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new
}


def add_console_files(app: FastAPI) -> None:
    """From memory: while a forecast keeps the interpreter busy, each hop to a thread that reads a file is slow."""
    files = {
        path.relative_to(_FOLDER).as_posix(): (Reply.of(path.read_bytes()), _TYPES[path.suffix])
        for path in _FOLDER.rglob("*")
        if path.suffix in _TYPES
    }

    @app.get("/console/{path:path}", include_in_schema=False)
    async def file(_: Anyone, request: Request, path: str) -> Response:
        if path not in files:
            raise HTTPException(404)
        return respond(request, *files[path], _HEADERS)

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page(_: Anyone, request: Request) -> Response:
        return await file(None, request, "index.html")
