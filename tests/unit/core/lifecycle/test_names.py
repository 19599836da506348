"""Names as people write them."""

import json

import pytest

from sliceq.core.index.location import Location
from sliceq.core.state.fold import fold
from sliceq.model.cloudevents import decode_event
from tests.support.builders import create, location, pool, verb
from tests.support.lab import Lab, refusal


def pools(*names):
    return location({name: pool(racks={"r": {"hosts": f"p{n}h[1-2]"}}) for n, name in enumerate(names)})


@pytest.mark.parametrize(
    ("typed", "size"), [("H100-8", ("h100", 8)), ("V4-8", ("v4", 4)), ("l4-2", ("L4", 2)), ("Ab-1", ("Ab", 1))]
)
def test_the_letter_case_of_a_type_does_not_matter(typed, size):
    lab = Lab(pools("h100", "v4", "L4", "Ab", "aB"))
    lab.ask("a", typed)
    assert (lab["a"].state, lab["a"].spec.pool, lab["a"].spec.chips) == ("ACTIVE", *size)


@pytest.mark.parametrize("typed", ["ab-1", "V4-3"])
def test_a_type_that_fits_two_pools_or_half_a_chip_is_refused(typed):
    assert "unknown type" in refusal(Lab(pools("v4", "Ab", "aB")).ask("a", typed))[1]


@pytest.mark.parametrize(
    "send",
    [
        lambda lab: lab.ask("a", project="vision@gpu"),
        lambda lab: lab.apply(location(projects={"example.com:vision": {}})),
        lambda lab: lab.apply(location(reservations={"r": {"project": "vision@gpu", "hosts": "h1"}})),
    ],
)
def test_a_project_may_be_named_like_an_address(send):
    assert send(Lab())[0]["type"] != "sliceq.refused.v1"


def test_who_released_a_request_is_kept():
    lab = Lab()
    lab.send({"owner": "ci", **create("a")})
    lab.send({"owner": "ops", **verb("release", "a")})
    assert [(step.state, step.actor) for step in lab["a"].history if step.actor] == [("SUSPENDING", "ops")]
    folded = Location("lab")
    for event in lab.events:
        fold(folded, decode_event(json.dumps(event).encode()))
    assert folded.resources[lab.name("a")].history == lab["a"].history
