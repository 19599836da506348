import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceq import Refused, placement
from sliceq.api.queued_resources import queued_resource
from sliceq.model.constraint import And, DelayedOr, Or, Timed, Unit
from tests.support.examples import scaled

words = st.sampled_from(["a", "in", "AND", "timed", "7", "x.y-z"])
tags = st.builds("{}{}".format, st.sampled_from(["", "self/", "all/", "not-self/", "app-id/j/", "app-tag/l/"]), words)
scopes = st.sampled_from(["node", "rack", "block"])
leaves = st.one_of(
    st.builds(placement.within, scopes, tags, tags),
    st.builds(placement.not_within, scopes, tags),
    st.builds(placement.cardinality, scopes, tags, at_least=st.integers(0, 2), at_most=st.integers(2, 2**31 - 1)),
    st.builds(placement.attribute, words, words, words),
    st.builds(placement.not_attribute, words, words),
)


def groups(children):
    several = st.lists(children, min_size=1, max_size=3).map(tuple)
    timed = st.lists(st.builds(Timed, children, st.integers(0, 10**9), st.sampled_from(Unit)), min_size=1, max_size=2)
    floor = st.lists(st.builds(Timed, children), max_size=1)
    return several.map(And) | several.map(Or) | st.builds(lambda a, b: DelayedOr((*a, *b)), timed, floor)


@settings(max_examples=scaled(200))
@given(st.recursive(leaves, groups, max_leaves=6))
def test_printing_round_trips(constraint):
    assert placement.parse(str(constraint)) == constraint


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        (" Or ( IN , Rack ,, b , a , :: fabric != eth ) ", "OR(in,rack,a,b:fabric!=eth)"),
        ("cardinality,block,self/x,1,2147483647", "in,block,x"),
        ("Timed,5,opportunities,a=b", "DELAYED_OR(timed,5,OPPORTUNITIES,a=b)"),
    ],
)
def test_case_spaces_and_empty_tokens_do_not_matter(typed, printed):
    assert str(placement.parse(typed)) == printed


@pytest.mark.parametrize(
    ("text", "position", "words"),
    [
        ("", 1, "ends too soon"),
        ("\u0131n,rack,a", 1, "ASCII"),
        ("in,shelf,a", 4, "not a scope"),
        ("AND(a=b:in,rack,a", 18, "ends too soon"),
        ("AND(a=b))", 9, "out of place"),
        ("memory>=80", 7, "'>' has no meaning"),
        ("in,rack,every/a", 9, "not a tag"),
        ("cardinality,rack,a,3,1", 20, "above the maximum"),
        ("cardinality,rack,a,-1,1", 20, "whole number"),
        ("timed,10,MINUTES,a=b", 10, "not a unit"),
        ("DELAYED_OR(a=b:timed,1,MILLISECONDS,a=c)", 12, "only the last"),
        ("OR(" * 17 + "a=b" + ")" * 17, 49, "16 levels"),
        ("OR(" * 1000 + "a=b" + ")" * 1000, 49, "16 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_gives_its_position(text, position, words):
    with pytest.raises(Refused, match=f"at position {position}: ") as refused:
        placement.parse(text)
    assert words in refused.value.message


def test_the_builder_spares_users_the_syntax_and_keeps_their_words_words():
    near = placement.window(placement.within("rack", "t"), opportunities=3)
    built = placement.attribute("fabric", "ib") & placement.delayed(near, floor=placement.within("block", "t"))
    assert str(built) == "AND(fabric=ib:DELAYED_OR(timed,3,OPPORTUNITIES,in,rack,t:in,block,t))"
    with pytest.raises(Refused):
        placement.attribute("fabric", "ib,eth")


def test_same_rack_is_added_to_a_placement_that_is_given():
    assert queued_resource("gpu-16", placement="a=b", same_rack=True, relax_after=600)["scheduling"] == {
        "tags": ["same-rack"],
        "placement": "AND(a=b:DELAYED_OR(timed,600000,MILLISECONDS,in,rack,same-rack))",
    }
