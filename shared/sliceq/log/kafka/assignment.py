"""Who gets which partition: an even share each, with as few moves as that allows."""

from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition
from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

Shares = dict[str, list[TopicPartition]]


def share_out(partitions: Sequence[TopicPartition], owned: Mapping[str, Sequence[TopicPartition]]) -> Shares:
    """`owned` has every member, with what it says that it has. One that was away may name another's partition."""
    each, odd = divmod(len(partitions), len(owned))
    free, shares = dict.fromkeys(partitions), Shares()
    for member in sorted(owned):
        shares[member] = [partition for partition in owned[member] if partition in free][: each + (odd > 0)]
        odd -= len(shares[member]) > each
        for partition in shares[member]:
            del free[partition]
    for partition in free:
        min(shares.values(), key=len).append(partition)
    return shares


class StickyAssignor:
    """One member's. aiokafka's own keeps what a member has in its class."""

    name = "sliceq-sticky"

    def __init__(self) -> None:
        self._owned: list[TopicPartition] = []

    def metadata(self, topics: Sequence[str]) -> ConsumerProtocolMemberMetadata:
        owned = " ".join(f"{topic}/{partition}" for topic, partition in self._owned)
        return ConsumerProtocolMemberMetadata(0, list(topics), owned.encode())

    def assign(
        self, cluster: ClusterMetadata, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        topics = sorted({topic for member in members.values() for topic in member.subscription})
        partitions = [TopicPartition(t, n) for t in topics for n in sorted(cluster.partitions_for_topic(t) or ())]
        shares = share_out(partitions, {name: _owned_by(member) for name, member in members.items()})
        return {
            name: ConsumerProtocolMemberAssignment(0, [(t, [n for own, n in share if own == t]) for t in topics], b"")
            for name, share in shares.items()
        }

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self._owned = assignment.partitions()


def _owned_by(member: ConsumerProtocolMemberMetadata) -> list[TopicPartition]:
    words = (word.rpartition("/") for word in (member.user_data or b"").decode().split())
    return [TopicPartition(topic, int(number)) for topic, _, number in words]
