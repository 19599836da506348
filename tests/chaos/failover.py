"""How long a location goes unanswered after its provisioner is killed, and stays dead."""

import json
import signal
import time

from confluent_kafka import Producer

from tests.chaos.history import QUIET
from tests.chaos.site import Site
from tests.support.builders import LOCATION, create, location, pool
from tests.support.processes import metric

PROVISIONERS = ("provisioner1", "provisioner2")


def failover_seconds(folder, records, kills, log=print):
    """From SIGKILL until an API write is answered. All records are in one location, a sixth of 100,000 running."""
    with Site(folder) as site:
        site.start()
        client = site.client(project="vision", location=LOCATION, retry_seconds=120)
        racks = {f"r{n}": {"hosts": f"r{n}h[1-16]", "block": f"b{n // 16}"} for n in range(1024)}
        client.apply_fleet({"locations": {LOCATION: location({"gpu": pool(racks=racks)})}})
        producer = Producer({"bootstrap.servers": site.kafka, "queue.buffering.max.messages": 0, **QUIET})
        for number in range(records):
            producer.produce("sliceq.requests", json.dumps(create(f"j{number}")), f"j{number}")
        producer.flush()

        def have_all():
            urls = (site.urls[name] for name in ("status1", "status2"))
            return all(time.sleep(2) or metric(url, "sliceq_resources") == records for url in urls)

        def has_a_warm_standby():
            seq = metric(site.urls["status1"], "sliceq_table_seq")
            return time.sleep(1) or any(metric(site.urls[name], "sliceq_standby_seq") == seq for name in PROVISIONERS)

        site.until(have_all, "the records were not created", 600)
        times = []
        for _ in range(kills):
            site.until(site.workers_are_ready, "the services were not ready")
            client.renew("j0")
            site.until(has_a_warm_standby, "no standby caught up")
            (owner,) = (name for name in PROVISIONERS if metric(site.urls[name], "sliceq_location_owned"))
            began = time.monotonic()
            site.strike(owner, signal.SIGKILL)
            client.renew("j0")
            times.append(time.monotonic() - began)
            log(f"killed {owner}: answered after {times[-1]:.1f}s")
            site.heal(owner)
    return times
