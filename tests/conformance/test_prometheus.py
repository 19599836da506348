import contextlib
import json
import subprocess

import httpx

from sliceq.runtime.ports import free_ports
from tests.support.builders import location, pool
from tests.support.processes import eventually


def test_prometheus_shows_queue_depth_and_time_per_transition(system, tmp_path):
    client = system.add_location(location({"gpu": pool(1)}))
    for id_ in "abc":
        client.create(id_, "gpu-8")
    for url in system.urls.values():
        subprocess.run(["promtool", "check", "metrics"], input=httpx.get(f"{url}/metrics").content, check=True)

    targets = [url.removeprefix("http://") for url in system.urls.values()]
    job = {"job_name": "sliceq", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def query(expression):
        with contextlib.suppress(httpx.TransportError, json.JSONDecodeError):
            answer = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}).json()
            return [float(each["value"][1]) for each in answer["data"]["result"]]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            here = f'location="{client.location}"'
            eventually(lambda: query("sum(up)") == [3])
            assert query(f"sum(sliceq_queue_depth{{{here}}})") == [2]
            eventually(lambda: query(f'sliceq_transition_seconds_count{{{here},to="ACTIVE"}}') == [1])
        finally:
            prometheus.kill()
