import json
import subprocess

import pytest

from tests.support.builders import create, location
from tests.support.processes import eventually


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_librdkafkas_records_are_served_even_with_a_header_key_that_is_not_utf8(system, compression):
    client = system.add_location(location())
    records = "\n".join(json.dumps(create(id_, at=client.location)) for id_ in "abc")
    topic = system.cluster.name("requests")
    command = ["kcat", "-b", system.cluster.bootstrap, "-P", "-t", topic, "-z", compression, "-H", b"\xff=1"]
    subprocess.run(command, input=records.encode(), check=True, timeout=60)
    eventually(lambda: [resource.state for resource in client.list()] == ["ACTIVE"] * 3)
