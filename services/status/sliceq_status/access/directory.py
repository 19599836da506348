"""One version of the tokens file: who is in it, with what rights, and which tokens have been revoked."""

from typing import NamedTuple

from sliceq.hosts.seals import Submitter
from sliceq.model.agents import CONTROLLER_SUFFIX
from sliceq.model.errors import Code, Refused, some
from sliceq.model.jobs import SignedIn
from sliceq.model.times import Millis
from sliceq.parsing import hostlists
from sliceq.parsing.tokens import PROVIDERS_USER, Rights, TokensDocument, UserDocument, token_id
from sliceq_status.access.caller import Caller
from sliceq_status.access.oidc_tokens import Person


class Hosts(NamedTuple):
    """What a host token is for."""

    name: str
    hosts: frozenset[str]
    location: str | None
    pools: frozenset[str]
    """Of a Kubernetes controller."""


class Member(NamedTuple):
    caller: Caller
    account: str | None
    """On the hosts."""


_NO_ENTRY = UserDocument()


class Directory:
    def __init__(self, document: TokensDocument) -> None:
        self._groups = document.groups
        self._names = frozenset(document.users)
        self._users = {name: entry for name, entry in document.users.items() if entry.is_a_user}
        self._linked = {user.oidc: name for name, user in self._users.items() if user.oidc}
        self.bearers: dict[str, tuple[Caller | Hosts, Millis | None]] = {}
        """By each token's hash, with when it expires."""
        for name, entry in document.users.items():
            bearer = _caller(name, [entry], None) if entry.is_a_user else _hosts(name, entry)
            self.bearers |= {token.hash: (bearer, token.expires) for token in entry.tokens}

    def member(self, name: str, signed_in: SignedIn | None) -> Member | None:
        """With the rights that the file gives now. None for one who has left it."""
        user = self._users.get(name)
        if signed_in is None:
            return Member(_caller(name, [user], None), user.account) if user else None
        if name.startswith(PROVIDERS_USER):
            user = None
        elif not (user and user.oidc):
            return None
        rights: list[Rights] = [self._groups[group] for group in signed_in.groups if group in self._groups]
        rights += [user] if user else []
        account = (user and user.account) or signed_in.account
        return Member(_caller(name, rights, signed_in), account) if rights else None

    def entry(self, name: str) -> UserDocument:
        """An empty one for a provider's user who has none."""
        return self._users.get(name, _NO_ENTRY)

    def caller_for(self, person: Person) -> Caller:
        name = self._linked.get(person.name, PROVIDERS_USER + person.name)
        if person.name not in self._linked and name in self._names:
            problem = "has been revoked" if self.entry(name).revoked_at else "is another user in the tokens file"
            raise Refused(Code.PERMISSION_DENIED, f"{name} {problem}; ask an operator")
        known = tuple(sorted(self._groups.keys() & person.groups))
        if member := self.member(name, SignedIn(known, person.account)):
            return member.caller
        theirs = f"none of whose groups ({some(sorted(person.groups))}) has rights here"
        problem = f"you are signed in as {person.name}, {theirs if person.groups else 'who is in no group'}"
        raise Refused(Code.PERMISSION_DENIED, f"{problem}; ask an operator")


def _hosts(name: str, entry: UserDocument) -> Hosts:
    hosts = hostlists.expand(entry.hosts) if entry.hosts else [pool + CONTROLLER_SUFFIX for pool in entry.pools]
    return Hosts(name, frozenset(hosts), entry.location, frozenset(entry.pools))


def _caller(name: str, rights: list[Rights], signed_in: SignedIn | None) -> Caller:
    admin_of = frozenset(project for each in rights for project in each.admin)
    projects = admin_of.union(*(each.projects for each in rights))
    return Caller(name, projects, any(each.operator for each in rights), admin_of=admin_of, signed_in=signed_in)


def is_revoked(submitter: Submitter, user: UserDocument, now: Millis, left_live: bool | None) -> bool:
    """Whether what a job was submitted with has been revoked. A token that has only expired has not.

    `left_live` says whether its token was still good when it left the file, if this replica saw it leave.
    """
    credential = submitter.credential
    if any(token_id(token.hash) == credential.token for token in user.tokens):
        return False
    if credential.token in user.revoked or (user.revoked_at is not None and credential.time <= user.revoked_at):
        return True
    if credential.token is None:  # a sign-in, or a seal of an earlier release
        return submitter.signed_in is None and not user.tokens
    if left_live is not None:
        return left_live
    return credential.expires is None or now < credential.expires
