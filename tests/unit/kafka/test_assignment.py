import random

from aiokafka import TopicPartition

from sliceq.log.kafka.assignment import StickyAssignor, assign_evenly


def test_shares_are_even_and_a_partition_moves_only_from_a_member_that_left_or_has_too_many():
    for seed in range(200):
        chance = random.Random(seed)
        partitions, shares = [TopicPartition("t", n) for n in range(chance.randint(1, 12))], {}
        for _ in range(10):
            before = {member: shares.get(member, []) for member in chance.sample("abcdef", chance.randint(1, 6))}
            shares = assign_evenly(partitions, before)

            assert sorted(each for share in shares.values() for each in share) == partitions
            assert max(map(len, shares.values())) - min(map(len, shares.values())) <= 1
            each, odd = divmod(len(partitions), len(before))
            most_that_can_stay = sum(min(each, len(own)) for own in before.values())
            most_that_can_stay += min(odd, sum(len(own) > each for own in before.values()))
            assert sum(len({*before[member]} & {*shares[member]}) for member in before) == most_that_can_stay


def test_a_partition_that_two_members_name_goes_to_one():
    first, second = TopicPartition("t", 0), TopicPartition("t", 1)
    assert assign_evenly([first, second], {"a": [first], "b": [first]}) == {"a": [first], "b": [second]}


def test_a_member_keeps_what_it_was_given_when_another_joins():
    class Metadata:
        def partitions_for_topic(self, topic):
            return {"requests": {0, 1, 2}, "admin": {0}}[topic]

    ours, topics = StickyAssignor(), ["requests", "admin"]
    new = StickyAssignor().metadata(topics)
    given = ours.assign(Metadata(), {"a": new, "b": new, "c": new, "z": ours.metadata(topics)})["z"]
    ours.on_assignment(given)

    shares = ours.assign(Metadata(), {"a": new, "z": ours.metadata(topics)})
    assert [len(each.partitions()) for each in shares.values()] == [2, 2]
    assert {*given.partitions()} < {*shares["z"].partitions()}
