"""The controller's own figures. Status has those of its requests."""

from prometheus_client import Counter, Gauge

LEADS = Gauge("sliceq_kubernetes_leader", "1 while this replica is the one that acts")
WRITES = Counter("sliceq_kubernetes_writes", "Writes to the API server", ["kind", "verb", "result"])
WATCH_ERRORS = Counter("sliceq_kubernetes_watch_errors", "Failed lists and watches", ["kind", "code"])
REFUSED = Gauge("sliceq_kubernetes_refused_workloads", "Workloads that cannot be queued as they are")
LAST_ORDERS = Gauge("sliceq_kubernetes_last_orders_timestamp_seconds", "When status last gave orders")
