"""One refused topic fails a transaction's other sends too, and their errors can come first."""

import itertools

import pytest
from aiokafka import TopicPartition

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.failures import run_once
from sliceq.log.kafka.security import Sasl, Security
from sliceq.log.kafka.transactions import Outgoing, Writer
from sliceq.model.errors import SliceqError
from tests.conformance.secured.acls import Acl, documented
from tests.conformance.secured.broker import PASSWORD
from tests.support.system import new_cluster, read_topic

TOPICS = Topic.ADMITTED, Topic.EVENTS, Topic.DEAD_LETTERS


@pytest.mark.parametrize("refused", TOPICS)
def test_a_transaction_names_its_refused_topic_and_commits_nothing(broker, refused):
    as_super_user = new_cluster(broker.address("open"))
    acls = documented("admission")
    acls.remove(Acl("admission", "Write", "Topic", f"sliceq.{refused}"))
    broker.grant(as_super_user.prefix, [*acls, Acl("admission", "Describe", "Topic", f"sliceq.{refused}")])
    security = Security(sasl=Sasl("SCRAM-SHA-256", "admission", PASSWORD))
    cluster = Cluster(broker.address("sasl"), as_super_user.prefix, security=security)

    async def commit(records):
        writer = Writer(cluster, cluster.name("admission"), TopicPartition(cluster.name(Topic.REQUESTS), 0))
        try:
            await writer.fence()
            await writer.commit(records, 1)
        finally:
            await writer.close()

    for order in itertools.permutations(TOPICS):
        with pytest.raises(SliceqError, match=f"lets the user admission use the topic {cluster.name(refused)};"):
            run_once(cluster, commit([Outgoing(topic, 0, None, b"record") for topic in order]))
    assert [read_topic(as_super_user, topic) for topic in TOPICS] == [[], [], []]
