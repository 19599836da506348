"""The client's HTTP: retries, and errors as exceptions."""

import json
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
from httpx_sse import EventSource, ServerSentEvent
from pydantic import ValidationError
from tenacity import Retrying, retry_if_exception_type, stop_before_delay, wait_exponential

from sliceq.client.http_errors import ErrorBody
from sliceq.model.errors import Code, Refused, SliceqError, Unavailable

_TIMEOUT = httpx.Timeout(30, connect=5)


def base_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def trusting(authority: Path | str | None) -> ssl.SSLContext | bool:
    """For httpx's `verify`."""
    try:
        return ssl.create_default_context(cafile=authority) if authority else True
    except OSError as error:
        raise SliceqError(f"{authority} is not a PEM certificate ({error.strerror}).") from None


class Transport:
    def __init__(self, url: str, token: str | None, retry_seconds: float, verify: ssl.SSLContext | bool) -> None:
        self.url = base_url(url)
        self._retry_seconds = retry_seconds
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):  # httpx would quote it in its complaint
            raise SliceqError("The token has characters that no token has; copy it again.")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(
                base_url=f"{self.url}/sliceq/v1/", headers=headers, timeout=_TIMEOUT, verify=verify
            )
        except httpx.InvalidURL as error:
            raise SliceqError(f"{url} is not a URL: {error}") from None

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **params: Any) -> bytes:
        return self._call("GET", path, params=_present(params))

    def poll(self, path: str, seconds: float, **params: Any) -> bytes:
        """A read that the server may hold for `seconds`. It is tried once, and given little longer."""
        return self._attempt("GET", path, params={**params, "waitSeconds": seconds}, timeout=seconds + 1)

    def post(self, path: str, body: Any) -> bytes:
        return self._call("POST", path, content=json.dumps(body), headers={"content-type": "application/json"})

    def stream(self, path: str, **params: Any) -> Iterator[ServerSentEvent]:
        """It ends only by raising."""
        try:
            with self._http.stream("GET", path, params=_present(params)) as response:
                self._check(response)
                yield from EventSource(response).iter_sse()
        except httpx.TransportError as error:
            raise self._unreachable(error) from None
        raise Unavailable(f"sliceq at {self.url} closed the stream")

    def _attempt(self, method: str, path: str, **arguments: Any) -> bytes:
        try:
            response = self._http.request(method, path, **arguments)
        except httpx.TransportError as error:
            raise self._unreachable(error) from None
        self._check(response)
        return response.content

    def _call(self, method: str, path: str, **arguments: Any) -> bytes:
        return Retrying(
            retry=retry_if_exception_type(Unavailable),
            wait=wait_exponential(0.1, max=1),
            stop=stop_before_delay(self._retry_seconds),
            reraise=True,
        )(self._attempt, method, path, **arguments)

    def _unreachable(self, error: httpx.TransportError) -> SliceqError:
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return SliceqError(f"The certificate of {self.url} is not trusted ({cause}); see --tls-ca.")
        return Unavailable(f"Cannot reach sliceq at {self.url} ({cause}); check --url or SLICEQ_URL, and that it runs.")

    def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        try:
            error = ErrorBody.model_validate_json(response.read()).error
        except ValidationError:
            failure = Unavailable if response.is_server_error else SliceqError
            raise failure(f"{self.url} answered {response.status_code}, and not as sliceq does.") from None
        code = Code.__members__.get(error.status, Code.UNKNOWN)
        raise Unavailable(error.message) if code is Code.UNAVAILABLE else Refused(code, error.message)


def _present(params: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if value is not None}
