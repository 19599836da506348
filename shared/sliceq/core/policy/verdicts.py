"""What the scheduler says of a waiting request. A pass acts on a verdict, and `why` puts it into words."""

from dataclasses import dataclass

from sliceq.core.index.layout import HostSet
from sliceq.core.index.shares import Limit
from sliceq.core.placement.result import Packing
from sliceq.model.causes import Cause
from sliceq.model.resource import Resource
from sliceq.model.waiting import WaitReason


@dataclass(slots=True)
class Start:
    packing: Packing


@dataclass(slots=True)
class Preempt:
    packing: Packing
    victims: list[Resource]
    """They include requests that are leaving already, and cost nothing."""


@dataclass(slots=True)
class Hold:
    owner: Resource
    hosts: dict[str, int]
    """With the chips that it needs of each."""


@dataclass(slots=True)
class Withdraw:
    """Its hold or its claim can no longer be honoured."""


@dataclass(slots=True)
class GiveWay:
    """Its hold goes to a teammate who has had less."""

    to: Hold


@dataclass(slots=True)
class Wait:
    reason: WaitReason
    cause: Cause | None = None
    hosts: HostSet = 0
    """Where it lacks room: the hosts that are open to it, others' holds aside."""
    limit: Limit | None = None
    """The one that it waits for."""


Verdict = Start | Preempt | Hold | Withdraw | GiveWay | Wait
