"""The targets among which a request's `notify` may choose."""

from fastapi import APIRouter

from sliceq.api.views import NotifyTargetList, NotifyTargetView
from sliceq.parsing.notify_targets import Targets
from sliceq_status.access.demands import Member


def notify_target_routes(targets: Targets) -> APIRouter:
    router = APIRouter()

    @router.get(
        "/projects/{project}/notifyTargets", operation_id="listNotifyTargets", summary="List notification targets"
    )
    async def of_project(_: Member, project: str) -> NotifyTargetList:
        offered = targets.open_to(project).items()
        return NotifyTargetList(
            targets=[NotifyTargetView(name=name, kind=each.kind, default=each.default) for name, each in offered]
        )

    return router
