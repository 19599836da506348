from sliceq.model.settings import Settings
from tests.support.lab import Lab, refusal

DAY = 86400


def test_only_the_answer_carries_the_request_id():
    events = Lab().ask("a", request_id="r1")
    assert [event["data"].get("requestId") for event in events] == ["r1", None, None, None]


def test_a_retry_is_acknowledged_and_does_nothing():
    lab = Lab()
    lab.ask("a", request_id="r1", valid_until=60)
    lab.at(5)
    (answer,) = lab.ask("a", request_id="r1", valid_until=60)
    assert answer["type"] == "sliceq.acknowledged.v1"
    assert (answer["data"]["requestId"], answer["data"]["state"]) == ("r1", "ACTIVE")


def test_a_retry_after_a_delete_creates_nothing_for_a_day():
    lab = Lab()
    lab.ask("a", request_id="r1")
    lab.do("delete", "a", force=True)
    lab.at(DAY - 1)
    lab.ask("a", request_id="r1")
    assert "a" not in lab
    lab.at(DAY)
    lab.ask("a", request_id="r1")
    assert "a" in lab


def test_a_retried_delete_spares_the_next_request_of_that_name():
    lab = Lab()
    lab.ask("a")
    lab.do("delete", "a", force=True, request_id="d1")
    lab.ask("a")
    lab.do("delete", "a", force=True, request_id="d1")
    assert lab["a"].state == "ACTIVE"


def test_the_same_id_with_another_body_is_refused():
    lab = Lab()
    lab.ask("a", request_id="r1")
    code, message = refusal(lab.ask("b", request_id="r1"))
    assert (code, "b" in lab) == (3, False)
    assert "requestId" in message


def test_projects_do_not_share_ids():
    lab = Lab()
    lab.ask("a", request_id="1")
    lab.ask("b", request_id="1", project="speech")
    assert lab.states("a", "b") == ["ACTIVE", "ACTIVE"]


def test_a_retry_of_a_refused_command_is_refused_again():
    lab = Lab()
    lab.ask("a")
    first = refusal(lab.ask("a", request_id="r1"))
    lab.do("delete", "a", force=True)
    assert refusal(lab.ask("a", request_id="r1")) == first


def test_a_renewal_is_answered_only_if_it_has_an_id():
    lab = Lab()
    lab.ask("a")
    assert lab.do("renew", "a") == lab.do("renew", "nobody") == []
    assert lab.do("renew", "a", request_id="r1")[0]["data"]["state"] == "ACTIVE"
    assert refusal(lab.do("renew", "nobody", request_id="r2"))[0] == 5


def test_answers_are_forgotten_once_their_time_is_over():
    lab = Lab(settings=Settings(request_id_retention=10_000))
    lab.ask("a", request_id="r1")
    lab.at(10)
    lab.do("release", "a")
    assert lab.location.answers == {}
