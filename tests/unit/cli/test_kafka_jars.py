import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sliceq import SliceqError
from sliceq_cli.stack import kafka_install
from sliceq_cli.stack.kafka_install import kafka_jars

_PATH = "org/example/thing/1.0/thing-1.0.jar"


@pytest.fixture
def mirrored(tmp_path, monkeypatch):
    """The one jar that is pinned, as a mirror has it."""
    jar = tmp_path / "mirror" / _PATH
    jar.parent.mkdir(parents=True)
    jar.write_bytes(b"sound")
    (tmp_path / "pins").write_text(f"{hashlib.sha256(b'sound').hexdigest()}  {_PATH}\n")
    monkeypatch.setattr(kafka_install, "_PINS", tmp_path / "pins")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("SLICEQ_MAVEN_MIRROR", f"http://me:hunter2@127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("SLICEQ_CACHE", str(tmp_path / "cache"))
        yield jar
        server.shutdown()


def test_a_cached_jar_that_has_changed_is_fetched_again_and_one_that_was_added_is_left_out(mirrored):
    (jar,) = kafka_jars()
    jar.write_bytes(b"changed")
    jar.with_name("added.jar").touch()
    assert [each.read_bytes() for each in kafka_jars()] == [b"sound"]
    mirrored.unlink()
    assert kafka_jars() == [jar]


def test_a_wrong_jar_from_a_mirror_is_refused_and_not_kept(mirrored, tmp_path):
    mirrored.write_bytes(b"changed")
    with pytest.raises(SliceqError, match=r"thing-1\.0\.jar does not have its pinned SHA-256 sum"):
        kafka_jars()
    assert not [*(tmp_path / "cache").rglob("*.jar")]


def test_a_mirrors_password_is_not_shown(mirrored):
    mirrored.unlink()
    with pytest.raises(SliceqError, match="not found") as error:
        kafka_jars()
    assert "hunter2" not in str(error.value)
