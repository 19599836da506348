"""Keeps each sign-in name for the first person who was let in with it. People can often change their names."""

from sliceq.model.errors import Code, Refused
from sliceq_status.access.caller import UNRESTRICTED
from sliceq_status.access.oidc_tokens import Person
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.writes import Writes


class SignInNames:
    def __init__(self, catalog: Catalog, writes: Writes) -> None:
        self._catalog = catalog
        self._writes = writes

    def check(self, person: Person) -> None:
        self._catalog.require_caught_up()
        if self._catalog.subs_of(person.name) - {person.sub}:
            cure = f"if it is rightly yours now, have an operator run `sliceq token unbind {person.name}`"
            raise Refused(Code.PERMISSION_DENIED, f"another person has signed in as {person.name} before; {cure}")

    async def bind(self, person: Person) -> None:
        """Every replica asks the same location, which takes the first. With no location there is nothing to guard."""
        if not self._catalog.subs_of(person.name) and (location := min(self._catalog.fleets(), default=None)):
            command = {"setSignIn": {"location": location, "name": person.name, "sub": person.sub}}
            await self._writes.carry_out(command, UNRESTRICTED)
            self.check(person)
