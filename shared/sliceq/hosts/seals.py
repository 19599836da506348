"""Sealing a create, and opening what it made.

`env` and `script` are encrypted into `job.sealed`. The seal's `mac` covers the owner, the name, the request id, its own
time, whether the owner is vouched for, what a provider said of them, what they submitted with, and all of
`queuedResource`. A rerun has a second seal, which covers the first, what was asked for, and who asked.
"""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from sliceq.hosts.job_key import JobKey
from sliceq.model.commands import Create, Rerun
from sliceq.model.errors import Code, Refused
from sliceq.model.jobs import SECRET_KEYS, Credential, RerunOf, Seal, SignedIn, SubmittedJob, job_in
from sliceq.model.times import to_rfc3339
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid
from sliceq.parsing.records import Channel
from sliceq.parsing.request_ids import JsonObject

_PURPOSE = "a create"
_PURPOSE_OF_A_RERUN = "a rerun"
_JOB = ("create", "queuedResource", "job")


def has_secrets_in_clear(create: Create) -> bool:
    job = job_in(create.queued_resource) if create.spec.job else None
    return job is not None and (job.env is not None or job.script is not None)


def refuse_if_sealed(create: Create) -> None:
    """Sealing what another create had sealed would hand over its secrets."""
    job = job_in(create.queued_resource) if create.spec.job else None
    if create.seal or (job and job.sealed is not None):
        path = ("create", "seal") if create.seal else (*_JOB, "sealed")
        raise Invalid(path, "is sliceq's own; leave it out, and give `env` and `script` as they are")


def no_key(service: str) -> Invalid:
    cure = f"have an operator start {service} with --job-key FILE"
    return Invalid(_JOB, f"needs the job key, which hides `env` and `script` and vouches for owners; {cure}")


def seal(
    key: JobKey,
    document: JsonObject,
    create: Create,
    vouched: bool,
    signed_in: SignedIn | None = None,
    credential: Credential | None = None,
) -> tuple[JsonObject, Create]:
    """`create` is what `document` says. It must have a request id, by which a replay is known."""
    refuse_if_sealed(create)
    assert create.retry is not None
    request_id, time, body = create.retry.id, create.spec.arrival, document["create"]
    if has_secrets_in_clear(create):
        job = msgspec.json.decode(create.queued_resource)["job"]  # as JSON, so that the rest stays as it was written
        secrets = {name: job.pop(name) for name in SECRET_KEYS if name in job}
        job["sealed"] = key.encrypt(secrets, [create.owner, create.name, request_id])
        spelling = "queuedResource" if body.get("queuedResource") else "queued_resource"
        body = {**body, spelling: {**body[spelling], "job": job}}
        (parsed,) = records.to_commands({**document, "create": body}, Channel.REQUESTS, time)
        assert isinstance(parsed, Create)
        create = parsed
    unsigned = Seal(time, request_id, vouched, "", signed_in, credential)
    mac = key.sign(_PURPOSE, _covered(create.name, create.owner, unsigned, msgspec.json.decode(create.queued_resource)))
    signed = replace(unsigned, mac=mac)
    return {**document, "create": {**body, "seal": _written(signed)}}, replace(create, seal=signed)


def _written(seal: Seal) -> JsonObject:
    facts = {"signedIn": seal.signed_in, "credential": seal.credential}
    said = {key: msgspec.to_builtins(fact) for key, fact in facts.items() if fact}
    return {"time": to_rfc3339(seal.time), "vouched": seal.vouched, "mac": seal.mac, **said}


def seal_rerun(
    key: JobKey, document: JsonObject, rerun: Rerun, first: Seal, unsigned: Seal
) -> tuple[JsonObject, Rerun]:
    """`first` is the seal of the job's create, which the caller has checked."""
    mac = key.sign(_PURPOSE_OF_A_RERUN, _covered_of_rerun(first, RerunOf(rerun.name, rerun.failed, unsigned)))
    signed = replace(unsigned, mac=mac)
    return {**document, "rerun": {**document["rerun"], "seal": _written(signed)}}, replace(rerun, seal=signed)


def _covered_of_rerun(first: Seal, rerun: RerunOf) -> list[object]:
    assert rerun.seal is not None
    return [first.mac, rerun.name, rerun.failed, replace(rerun.seal, mac="")]


def check_rerun(key: JobKey | None, first: Seal | None, rerun: RerunOf, names: tuple[str, ...]) -> None:
    """Raises `Refused` unless the owner that `first` vouches for asked to run one of these again."""
    if first is None or not first.vouched:
        return
    if not (key and rerun.seal and rerun.seal.vouched and rerun.name in names):
        raise _broken()
    if not key.has_signed(_PURPOSE_OF_A_RERUN, _covered_of_rerun(first, rerun), rerun.seal.mac):
        raise _broken()


def _covered(name: str, owner: str | None, seal: Seal, queued_resource: JsonObject) -> list[object]:
    further = filter(None, [seal.signed_in, seal.credential])
    return [owner, name, seal.request_id, seal.time, seal.vouched, queued_resource, *further]


class Submitter(NamedTuple):
    """Whom a seal vouches for."""

    name: str
    signed_in: SignedIn | None
    credential: Credential


def submitter_of(vouched_owner: str, seal: Seal | None) -> Submitter:
    """Of a seal that `unseal` has opened. Those of earlier releases name no credential."""
    assert seal is not None
    return Submitter(vouched_owner, seal.signed_in, seal.credential or Credential(seal.time))


class Opened(NamedTuple):
    job: SubmittedJob | None
    vouched_owner: str | None


def unseal(key: JobKey | None, name: str, owner: str | None, seal: Seal | None, queued_resource: bytes) -> Opened:
    """Raises `Refused` if it claims a seal that is not its own."""
    job = job_in(queued_resource)
    if seal is None and (job is None or job.sealed is None):
        return Opened(job, None)
    if key is None:
        cure = "have an operator give every replica the same --job-key FILE"
        raise Refused(Code.FAILED_PRECONDITION, f"it is sealed, and status has no job key; {cure}")
    document = msgspec.json.decode(queued_resource)
    if seal is None or not key.has_signed(_PURPOSE, _covered(name, owner, seal, document), seal.mac):
        raise _broken()
    if job and job.sealed is not None:
        secrets: Any = key.decrypt(job.sealed, [owner, name, seal.request_id])
        if secrets is None:
            raise _broken()
        job = replace(job, sealed=None, env=secrets.get("env"), script=secrets.get("script"))
    return Opened(job, owner if seal.vouched else None)


def _broken() -> Refused:
    problem = "its seal does not fit: it was copied or altered, or made with another job key"
    return Refused(Code.PERMISSION_DENIED, f"{problem}; submit it again")
