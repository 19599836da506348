"""A caller's rights."""

from dataclasses import dataclass

from sliceq.client.views import ResourceView, public_view, resource_view
from sliceq.model.commands import ApplyFleet, Command, SetHost
from sliceq.model.errors import Code, Refused, quoted, some
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.model.names import split_name
from sliceq.model.resource import Resource


@dataclass(frozen=True)
class Caller:
    name: str | None
    """None if nobody vouches for a name."""
    projects: frozenset[str] = frozenset()
    is_operator: bool = False

    def may_use(self, project: str) -> bool:
        return self.is_operator or not self.projects.isdisjoint((project, EVERY_OTHER_PROJECT))

    def require(self, project: str) -> None:
        if not self.may_use(project):
            own = f"use one of: {some(sorted(self.projects))}" if self.projects else "ask an operator to add one"
            raise Refused(Code.PERMISSION_DENIED, f"{self.name} is not in the project {quoted(project)}; {own}")

    def require_may_send(self, command: Command) -> None:
        if not isinstance(command, ApplyFleet | SetHost):
            self.require(split_name(command.name).project)
        elif not self.is_operator:
            raise Refused(Code.PERMISSION_DENIED, f"{command.verb} is for operators, and {self.name} is not one")

    def view_of(self, resource: Resource) -> ResourceView:
        return resource_view(resource) if self.may_use(resource.project) else public_view(resource)


UNRESTRICTED = Caller(None, is_operator=True)
