import asyncio

import pytest

from sliceq import SliceqError
from sliceq_kubernetes.settings import Settings
from sliceq_kubernetes.streams import pieces_after


def settings(*urls, allow=False):
    return Settings(urls, "cluster", "worker", None, None, None, allow_unauthenticated=allow)


@pytest.mark.parametrize("url", ["http://127.0.0.1:8080", "http://a.b.svc.example.org", "http://a.b.svc@example.org"])
def test_plain_http_is_only_for_a_service_of_the_cluster_unless_it_is_allowed(url):
    safe = ("https://sliceq.example.org", "http://sliceq.sliceq.svc:8080")
    assert settings(*safe).urls == safe
    assert settings(url, allow=True).urls == (url,)
    with pytest.raises(SliceqError, match="--allow-unauthenticated"):
        settings(*safe, url)


def pieces(lines, after=None):
    async def log():
        for line in lines:
            yield line

    async def read():
        return [each async for each in pieces_after(after, log())]

    return asyncio.run(read())


def test_a_pods_log_goes_on_after_any_cursor_even_if_its_start_was_dropped():
    lines = [
        "2027-10-31T02:59:59.000000001+02:00 dropped\n",
        "2027-10-31T02:59:59.000000002+02:00 10%\n",
        "20%\n",
        "2027-10-31T02:59:59.000000002+02:00 " + "x" * 70_000 + "\n",
        "2027-10-31T02:00:00.000000000+01:00 last\n",
    ]
    whole = pieces(lines)
    assert b"".join(piece for _, piece in whole) == b"dropped\n10%\n20%\n" + b"x" * 70_000 + b"\nlast\n"
    for count, (cursor, _) in enumerate(whole, 1):
        assert pieces(lines, cursor) == pieces(lines[1:], cursor) == whole[count:]
