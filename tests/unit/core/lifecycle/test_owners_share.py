from sliceq.model.settings import Settings
from tests.support.lab import Lab, refusal


def test_an_owner_has_a_share_of_a_locations_records_over_all_projects():
    lab = Lab(settings=Settings(records_per_owner=5))
    lab.ask("sweep", owner="ada", body={"array": {"indexes": "1-4"}})  # each of these runs, and so has a record
    code, message = refusal(lab.ask("pair", owner="ada", project="speech", body={"array": {"indexes": "1-5,7-9"}}))
    assert (code, "ada has 4 and asks for 2 more" in message) == (8, True)
    lab.ask("fifth", owner="ada", project="speech")
    assert refusal(lab.ask("sixth", owner="ada"))[0] == 8
    lab.ask("graces", owner="grace")
    lab.do("release", "fifth")
    lab.ask("sixth", owner="ada")
    assert [lab[id_].owner for id_ in ("graces", "sixth")] == ["grace", "ada"]


def test_the_largest_array_counts_as_one_record():
    lab = Lab(settings=Settings(records_per_owner=1))
    lab.ask("sweep", owner="ada", paused=True, array="1-1000000")
    assert lab["sweep-1000000"].owner == "ada"
