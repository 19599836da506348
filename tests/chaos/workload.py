"""A seeded mix of commands, sent through librdkafka and the API, with a note of each that was acknowledged."""

import contextlib
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
from confluent_kafka import Producer

from tests.chaos.history import QUIET
from tests.support.builders import create, location, pool, verb

LOCATIONS = ("lab-a", "lab-b", "lab-c", "lab-d", "lab-e")
_COMMANDS_A_SECOND = 8
_HEARTBEAT_SECONDS = 15

_DRIVER = """#!/bin/sh
note() { echo "$1 $2 $SLICEQ_UID $SLICEQ_ATTEMPT $SLICEQ_HOST $SLICEQ_CHIPS" >> "${0%/*}/../calls"; }
note begin "$1"
[ -e "${0%/*}/../hang" ] && sleep 600
note end "$1"
"""


class Workload:
    def __init__(self, site, seed):
        self.sent, self.acknowledged = set(), set()
        self._site = site
        self._chance = random.Random(seed)
        self._numbers = count()
        self._recent = []
        self._next_command = self._next_renewal = 0
        self._callers = ThreadPoolExecutor(8)
        self._http = httpx.Client(timeout=20)
        self._producer = Producer({"bootstrap.servers": site.kafka, "enable.idempotence": True, **QUIET})
        (site.drivers / "logging").write_text(_DRIVER)
        (site.drivers / "logging").chmod(0o755)

    def begin(self, retention_seconds=20):
        """In each location, one pool has the driver and one has leases, on which a run renews all along."""
        driver = {"kind": "command", "program": "logging", "timeoutSeconds": 3}
        for at in LOCATIONS:
            pools = {
                "gpu": pool(chips=4, racks={"r": {"hosts": f"{at}-g[1-4]"}}, driver=driver, noticeSeconds=1),
                "tpu": pool(chips=4, racks={"r": {"hosts": f"{at}-t[1-4]"}}, noticeSeconds=1),
            }
            self.publish(
                {"applyFleet": {"locations": {at: location(pools, recordRetentionSeconds=retention_seconds)}}}, "admin"
            )

    def start_long_runs(self):
        for at in LOCATIONS:
            self.publish(create("long", "tpu-1", at=at, heartbeat_timeout=_HEARTBEAT_SECONDS))

    def publish(self, command, topic="requests"):
        request_id = self._identify(command)

        def delivered(error, _message):
            self.acknowledged.update([] if error else [request_id])

        self._producer.produce(f"sliceq.{topic}", json.dumps(command), request_id, on_delivery=delivered)
        return request_id

    def _identify(self, command):
        (body,) = command.values()
        body["requestId"] = f"c{next(self._numbers)}"
        self.sent.add(body["requestId"])
        return body["requestId"]

    def _post(self, url, command, request_id):
        with contextlib.suppress(httpx.TransportError):
            if self._http.post(f"{url}/sliceq/v1/requests", json=command).is_success:
                self.acknowledged.add(request_id)

    def renew(self):
        self._producer.poll(0)
        if time.monotonic() >= self._next_renewal:
            self._next_renewal = time.monotonic() + 1
            for at in LOCATIONS:
                self._producer.produce("sliceq.requests", json.dumps(verb("renew", "long", at=at)), at)

    def step(self):
        if time.monotonic() < self._next_command:
            return
        self._next_command = time.monotonic() + 1 / _COMMANDS_A_SECOND
        command, replica = self._command(), self._chance.choice([None] * 18 + ["status1", "status2"])
        if replica:
            self._callers.submit(self._post, self._site.urls[replica], command, self._identify(command))
        else:
            self.publish(command)

    @contextlib.contextmanager
    def running(self):
        """In a thread, so that renewals go on while the caller waits for something."""
        done = threading.Event()

        def keep_going():
            while not done.wait(0.02):
                self.renew()
                self.step()

        with ThreadPoolExecutor(1) as thread:
            going = thread.submit(keep_going)
            try:
                yield
            finally:
                done.set()
            going.result()

    def _command(self):
        choose = self._chance.choice
        if self._recent and self._chance.random() < 0.3:
            id_, project, at = choose(self._recent[-40:])
            action, more = choose([("release", {}), ("delete", {"force": True}), ("delete", {}), ("renew", {})])
            return verb(action, id_, project=project, at=at, **more)
        id_, project, at = f"j{len(self._recent)}", choose(["vision", "speech"]), choose(LOCATIONS)
        self._recent.append((id_, project, at))
        tier, seconds = choose([("spot", 8), ("on-demand", 0.5), ("on-demand", 2)])
        options = {"tier": tier, "max_run": seconds, "valid_until": 30, "requeue": choose([True, False])}
        return create(id_, f"{choose(['gpu', 'tpu'])}-{choose([1, 2, 4, 4, 8])}", project=project, at=at, **options)

    def flood(self, records=1000):
        for _ in range(records // 2):
            self.publish(create("bad", "no such type"))
            self._producer.produce("sliceq.requests", self._chance.randbytes(self._chance.randrange(200)))

    def is_flushed(self):
        self._callers.shutdown()
        return self._producer.flush(0.1) == 0
