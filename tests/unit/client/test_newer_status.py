"""The client and the command line, against a status that says things that they do not know."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from sliceq import ActivitiesView, Client, Code, EventView, Refused, ResourceView, State
from sliceq_cli.jobs.watch import event_line
from sliceq_cli.main import cli
from tests.support.builders import name_of

NEW = {"colour": "teal"}
TIME = "2027-01-05T09:30:00.000Z"
WHY = {"reason": "MELTED", "cause": "HEAT"}
WORDS = {"status": "ASLEEP", "description": "it has melted"}
RESOURCE = {
    **{"name": name_of("a"), "uid": "lab/2", "state": "PAUSED", "tier": "flex", "pool": "gpu", "nodeChips": [8]},
    "history": [
        {"state": "ACTIVE", "status": "RUNNING", "time": TIME},
        {"state": "PAUSED", "time": TIME, **WORDS, **NEW},
    ],
    **WHY,
    **WORDS,
    **NEW,
}
SUMMARY = {**RESOURCE, "number": 2, "chips": 8, "created": 0}
HOST = {"location": "lab", "pool": "gpu", "rack": "r1", "block": None, "chips": 8, **NEW}
HOSTS = [
    {**HOST, "host": "h1", "state": "ASLEEP", "reason": "night", "cause": "POWER", "heldChips": 0, "holders": []},
    {**HOST, "host": "h2", "state": "UP", "reason": None, "heldChips": 2, "holders": [name_of("a")]},
]
POOL = {"chipsPerHost": 8, "driver": {"kind": "agent", **NEW}, "racks": {"r1": {"hosts": ["h1", "h2"], **NEW}}, **NEW}
GROUP = {"allocationState": "SKIPPED", "diagnostic": "ASLEEP", "count": 1, "nodeIds": ["h1"], "hostRanges": "h1"}
WAITING = {"name": name_of("a"), "state": "ACCEPTED", "time": TIME, "reason": "CURFEW", "message": "It is night."}
ANSWERS = {
    name_of("a"): RESOURCE,
    f"{name_of('a')}/activities": {**WAITING, "position": 1, "queueLength": 1, "groups": [GROUP], **NEW},
    "projects/vision/locations/lab/queuedResources": {"summaries": [SUMMARY], "nextPageToken": "", **NEW},
    "locations/lab/hosts": {"hosts": HOSTS},
    "locations/-/hosts": {"hosts": HOSTS},
    "fleet": {"locations": {"lab": {"pools": {"gpu": POOL}, "calendar": [NEW]}}},
}
ERROR = {"error": {"code": 418, "status": "TEAPOT", "message": "short and stout", **NEW}}


class NewerStatus(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = ANSWERS.get(self.path.removeprefix("/sliceq/v1/").partition("?")[0])
        self.send_response(200 if answer else 418)
        self.end_headers()
        self.wfile.write(json.dumps(answer or ERROR).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), NewerStatus) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run(url, *arguments):
    flags = ["--url", url, "--project", "vision", "--location", "lab"]
    return CliRunner().invoke(cli, [*map(str, arguments), *flags], catch_exceptions=False)


@pytest.mark.filterwarnings("error")
def test_an_unknown_value_arrives_as_text_and_a_known_one_as_its_member():
    resource = ResourceView.model_validate(RESOURCE)
    assert (resource.state, resource.tier, resource.reason, resource.cause) == ("PAUSED", "flex", "MELTED", "HEAT")
    assert resource.history[0].state is State.ACTIVE
    assert ResourceView.model_validate_json(resource.model_dump_json()) == resource


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_schemas_still_list_the_closed_sets(mode):
    schema = ActivitiesView.model_json_schema(mode=mode)
    state = schema["properties"]["state"]
    assert (schema["$defs"]["State"] if "$ref" in state else state)["enum"] == list(State)


def test_an_unknown_error_status_is_a_refusal_with_its_message(url):
    with pytest.raises(Refused, match="short and stout") as refused:
        Client(url).get(name_of("other"))
    assert refused.value.code is Code.UNKNOWN


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("get a", "ASLEEP (it has melted)"),
        ("get a --json", '"tier": "flex"'),
        ("list", "it has melted"),
        ("why a", "It is night."),
        ("host list", "ASLEEP 0/8 - night: POWER"),
        ("fleet show", "lab gpu agent 8 16 2 6 h[1-2]"),
        ("fleet show --json", '"kind": "agent", "colour": "teal"'),
    ],
)
def test_commands_show_what_they_do_not_know(url, arguments, words):
    assert words in " ".join(run(url, *arguments.split()).stdout.split())


def test_watch_passes_over_an_unknown_event_and_shows_an_unknown_reason():
    def line(type_, data):
        envelope = {"specversion": "1.0", "id": "lab/9", "source": "/locations/lab", "time": TIME, **NEW}
        return event_line(EventView.model_validate({**envelope, "type": type_, "data": data}))

    assert line("sliceq.painted.v1", {"reason": 4}) is None
    assert line("sliceq.state-changed.v1", {"to": "PAUSED", **WHY, **NEW}).plain.endswith("MELTED: HEAT")
