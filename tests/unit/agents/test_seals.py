import json

import msgspec
import pytest
from msgspec.structs import replace

from sliceq import Refused, SliceqError
from sliceq.hosts.job_key import JobKey, make_job_key, read_job_key
from sliceq.hosts.seals import seal, unseal
from sliceq.log.storage.formats import decode_admitted
from sliceq.model.jobs import Credential, SlurmJob, SubmittedJob, WarningSignal
from sliceq.parsing import records
from sliceq.parsing.jobs import JobDocument, SignalDocument, SlurmDocument
from sliceq.parsing.records import Channel
from sliceq_admission.admit import Published, admit
from tests.support.agent_lab import AgentLab
from tests.support.builders import create, name_of, verb

KEY = JobKey(b"k" * 32)
SECRET = "correct-horse"
JOB = {"script": f"echo {SECRET}", "env": {"KEY": SECRET}, "workdir": "/home/ada"}


def request(job=JOB, request_id="r1", **body):
    return {"owner": "ada", **create("a", request_id=request_id, body={"job": job, **body})}


def parsed(document, now=0):
    return records.to_commands(document, Channel.REQUESTS, now)[0]


def sealed(document, now=0):
    return seal(KEY, document, parsed(document, now), vouched=True, credential=Credential(now, "0123abcd", 9000))


def opened(command, key=KEY):
    return unseal(key, command.name, command.owner, command.seal, bytes(command.queued_resource))


def admitted(record, key=KEY):
    value = record if isinstance(record, bytes) else json.dumps(record).encode()
    return admit(Published("t", 0, 0, None, value, {}), Channel.REQUESTS, 0, 1, key=key)


def test_what_is_sealed_opens_whole_and_a_later_retry_is_the_same_command():
    document, command = sealed(request())
    assert (SECRET in json.dumps(document), parsed(document)) == (False, command)
    job, owner = opened(command)
    assert (msgspec.json.decode(msgspec.json.encode(job)), owner) == (JOB, "ada")
    assert sealed(request(), now=5000)[1].retry == command.retry
    assert sealed(request({**JOB, "env": {"KEY": "other"}}))[1].retry != command.retry


def with_body(command, change):
    body = msgspec.json.decode(command.queued_resource)
    change(body)
    return replace(command, queued_resource=msgspec.Raw(msgspec.json.encode(body)))


CHANGES = {
    "owner": lambda c: replace(c, owner="eve"),
    "name": lambda c: replace(c, name=name_of("b")),
    "request id": lambda c: replace(c, seal=replace(c.seal, request_id="r2")),
    "time": lambda c: replace(c, seal=replace(c.seal, time=1)),
    "vouched": lambda c: replace(c, seal=replace(c.seal, vouched=False)),
    "token": lambda c: replace(c, seal=replace(c.seal, credential=replace(c.seal.credential, token="ffff0000"))),
    "no credential": lambda c: replace(c, seal=replace(c.seal, credential=None)),
    "mac": lambda c: replace(c, seal=replace(c.seal, mac="\N{SNOWMAN}")),
    "no seal": lambda c: replace(c, seal=None),
    "job": lambda c: with_body(c, lambda body: body["job"].update(output="/home/ada/.ssh/authorized_keys")),
    "array": lambda c: with_body(c, lambda body: body.update(array={"indexes": "0-99"})),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_seal_gives_nothing_once_anything_is_changed(change):
    with pytest.raises(Refused, match="does not fit"):
        opened(change(sealed(request())[1]))


@pytest.mark.parametrize("key", [None, JobKey(b"x" * 32)])
def test_a_seal_gives_nothing_without_its_key(key):
    with pytest.raises(Refused, match="job key"):
        opened(sealed(request())[1], key)


def test_a_real_request_that_is_replayed_after_its_id_is_forgotten_is_refused():
    lab, (document, _) = AgentLab(agents=False), sealed(request())
    lab.send(document)
    lab.send(verb("delete", "a"))
    lab.at(2 * 86400)
    assert "too old" in lab.send(document)[0]["data"]["error"]["message"]


@pytest.mark.parametrize("request_id", ["r1", None])
def test_admission_seals_what_a_producer_sends_in_clear_and_vouches_for_nobody(request_id):
    (record,) = admitted(request(request_id=request_id)).outgoing
    job, owner = opened(decode_admitted(record.value).command)
    assert (SECRET.encode() in record.value, job.env, owner) == (False, JOB["env"], None)


def test_admission_does_not_seal_anew_what_was_taken_from_another_request():
    stolen = sealed(request())[0]["create"]["queuedResource"]["job"]["sealed"]
    (record,) = admitted(request({"command": ["env"], "sealed": stolen})).outgoing
    with pytest.raises(Refused):
        opened(decode_admitted(record.value).command)


@pytest.mark.parametrize(
    "record",
    [
        request(bogus=1),
        request({**JOB, "retries": -1}),
        request({"command": ["x"], "environment": {"KEY": SECRET}}),
        request({"command": ["x"], "env": [SECRET]}),
        request({"command": ["x"]}, env={"KEY": SECRET}),
        request({"script": f"{SECRET}\r\n"}),
        request([JOB]),
        json.dumps(request()).encode()[:-1],
        repr(request()).encode(),
    ],
)
def test_no_secret_of_a_refused_record_is_in_its_event_or_its_dead_letter(record):
    outcome = admitted(record)
    assert outcome.cause
    assert SECRET not in repr(outcome.outgoing)


def test_a_refused_job_that_has_no_secret_in_clear_is_kept_whole():
    record = json.dumps(request({"command": ["x"], "retries": -1})).encode()
    assert admitted(record).outgoing[1].value == record


def test_a_key_is_made_once_for_its_owner_alone(tmp_path):
    path = tmp_path / "job.key"
    assert (make_job_key(path), path.stat().st_mode & 0o777) == (True, 0o600)
    signature = read_job_key(path).sign("test", [])
    assert (make_job_key(path), read_job_key(path).sign("test", [])) == (False, signature)
    path.write_text("short")
    with pytest.raises(SliceqError, match="not a job key"):
        read_job_key(path)


def test_a_stored_job_is_read_with_every_field_that_a_user_may_write():
    pairs = (SubmittedJob, JobDocument), (WarningSignal, SignalDocument), (SlurmJob, SlurmDocument)
    for stored, written in pairs:
        assert set(stored.__struct_encode_fields__) == {field.alias for field in written.model_fields.values()}


@pytest.mark.parametrize(("before", "seconds"), [(None, 60), ("0s", 0), ("90.5s", 90.5), ({"seconds": 5}, 5)])
def test_a_warning_keeps_its_time_however_that_was_written(before, seconds):
    job = {**JOB, "append": None, "signal": {"name": "sigusr1", "before": before, "to": None}}
    signal = opened(sealed(request(job))[1]).job.signal
    assert (signal.name, signal.before_seconds) == ("USR1", seconds)


def test_an_opened_job_keeps_the_defaults_that_were_written_out():
    job = {**JOB, "append": False, "retries": 0, "signal": {"name": "USR1", "before": "60s", "to": "job"}}
    assert msgspec.json.decode(msgspec.json.encode(opened(sealed(request(job))[1]).job)) == job
