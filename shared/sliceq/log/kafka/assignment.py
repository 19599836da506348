"""Who gets which partition: an even share each, with as few moves as that allows."""

from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition
from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

Assignment = dict[str, list[TopicPartition]]


def assign_evenly(partitions: Sequence[TopicPartition], owned: Mapping[str, Sequence[TopicPartition]]) -> Assignment:
    """`owned` has every member, with what it says that it has. One that was away may name another's partition."""
    each, left_over = divmod(len(partitions), len(owned))
    free, assigned = dict.fromkeys(partitions), Assignment()
    for member in sorted(owned):
        most = each + 1 if left_over else each
        assigned[member] = [partition for partition in owned[member] if partition in free][:most]
        if len(assigned[member]) > each:
            left_over -= 1
        for partition in assigned[member]:
            del free[partition]
    for partition in free:
        min(assigned.values(), key=len).append(partition)
    return assigned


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
        assigned = assign_evenly(partitions, {name: _owned_by(member) for name, member in members.items()})
        return {
            name: ConsumerProtocolMemberAssignment(0, [(t, [n for own, n in share if own == t]) for t in topics], b"")
            for name, share in assigned.items()
        }

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self._owned = assignment.partitions()


def _owned_by(member: ConsumerProtocolMemberMetadata) -> list[TopicPartition]:
    words = (word.rpartition("/") for word in (member.user_data or b"").decode().split())
    return [TopicPartition(topic, int(number)) for topic, _, number in words]
