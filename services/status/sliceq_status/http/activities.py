"""Routes that say why requests wait, who goes next, and what a command would do."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from sliceq.api.activities import ActivitiesView, QueueActivitiesView
from sliceq.api.shares import SharesView
from sliceq.api.views import FleetTrialView
from sliceq.explain.activities import by_reason
from sliceq.explain.terms import Terms
from sliceq.model.commands import ApplyFleet, Create
from sliceq.model.errors import Code, ErrorReason, Refused, quoted
from sliceq.model.names import ANY, Name
from sliceq.parsing import records
from sliceq.parsing.records import Channel
from sliceq.runtime.clock import now
from sliceq_status.access.demands import Member, Operator, User
from sliceq_status.http.bodies import COMMAND_BODY, read_body
from sliceq_status.store import fleet_trials
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.insights import Insights
from sliceq_status.store.writes import Writes

GroupBy = Annotated[str | None, Query(alias="groupBy", description="`diagnostic`, in any letter case")]


def _is_grouped(group_by: str | None) -> bool:
    if group_by is not None and group_by.lower() != "diagnostic":
        raise Refused(
            Code.INVALID_ARGUMENT,
            f"{quoted(group_by)} is unknown; the valid value is: diagnostic",
            field="groupBy",
            reason=ErrorReason.INVALID_VALUE,
        )
    return group_by is not None


def activity_routes(catalog: Catalog, insights: Insights, writes: Writes) -> APIRouter:
    router = APIRouter()

    @router.get(
        "/projects/{project}/locations/{location}/queuedResources/{id}/activities",
        operation_id="getActivities",
        summary="Explain a request",
    )
    async def of_request(
        caller: Member, project: str, location: str, id: str, group_by: GroupBy = None
    ) -> ActivitiesView:
        return await insights.activities(location, str(Name(project, location, id)), _is_grouped(group_by), caller.name)

    @router.get(
        "/projects/{project}/locations/{location}/activities",
        operation_id="getProjectActivities",
        summary="Explain a project's queue",
    )
    async def of_project(_: User, project: str, location: str, group_by: GroupBy = None) -> QueueActivitiesView:
        """Waiting requests by reason, largest group first. A project or location of `-` means all."""
        _is_grouped(group_by)
        found = [
            await insights.standings(each, True) for each in (list(catalog.fleets()) if location == ANY else [location])
        ]
        waiting = ((catalog.record(name), standing.reason) for each in found for name, standing in each.items())
        return await asyncio.to_thread(by_reason, ((r, why) for r, why in waiting if r and project in (ANY, r.project)))

    @router.get("/locations/{location}/activities", operation_id="getLocationActivities", summary="Explain a queue")
    async def of_location(caller: User, location: str, group_by: GroupBy = None) -> QueueActivitiesView:
        """The same, for all projects."""
        return await of_project(caller, ANY, location, group_by)

    @router.get("/locations/{location}/shares", operation_id="getShares", summary="Get the tree of shares")
    async def shares(_: User, location: str) -> SharesView:
        """One tree for each pool. A location of `-` means all."""
        locations = list(catalog.fleets()) if location == ANY else [location]
        return SharesView(pools=[pool for each in locations for pool in await insights.shares(each, must_have=True)])

    @router.post("/fleet:dryRun", operation_id="dryRunFleet", summary="Try a fleet", openapi_extra=COMMAND_BODY)
    async def dry_run_fleet(caller: Operator, request: Request) -> FleetTrialView:
        """The work that an `applyFleet` would fail or end, and whether it would be refused. Nothing is applied."""
        document, time, ended = records.load(await read_body(request), Channel.ADMIN), now(), []
        commands = []
        for command in records.to_commands_for(catalog.fleets, document, Channel.ADMIN, time):
            if not isinstance(command, ApplyFleet):
                raise Refused(
                    Code.INVALID_ARGUMENT,
                    "only an applyFleet can be tried here",
                    field=command.verb,
                    reason=ErrorReason.INVALID_VALUE,
                )
            commands.append(command)
            terms = Terms(command.fleet)
            ended += [
                caller.view_of(resource).model_copy(update={"maintenance": window})
                for resource in catalog.records(command.location)
                if (window := terms.maintenance_that_ends(resource, time))
            ]
        return await fleet_trials.trial_view(catalog, commands, writes.record_bytes, ended)

    @router.post("/requests:dryRun", operation_id="dryRun", summary="Try a create", openapi_extra=COMMAND_BODY)
    async def dry_run(caller: User, request: Request) -> ActivitiesView:
        """What would become of a `create`, or its refusal. Nothing is queued."""
        body = await read_body(request)
        document = records.load(body, Channel.REQUESTS)
        caller.require_may_address(document)
        create, *_ = records.to_commands_for(catalog.fleets, document, Channel.REQUESTS, now())
        if not isinstance(create, Create):
            raise Refused(
                Code.INVALID_ARGUMENT, "only a create can be tried", field=create.verb, reason=ErrorReason.INVALID_VALUE
            )
        writes.check(create, caller)
        return await insights.dry_run(create, caller.name)

    return router
