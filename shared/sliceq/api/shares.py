"""The JSON of a location's shares."""

from pydantic import Field

from sliceq.api.views import Time, Tolerant, View
from sliceq.model.shares import ShareKind


class ShareView(View):
    """A group, a project or an owner, with all that is below it. Borrowed chips count as spot."""

    kind: Tolerant[ShareKind]
    name: str = Field(description="Empty for the owner of requests that have none")
    above: list[str] = Field(description="The names of its groups, from the root down, and then an owner's project")
    weight: float
    quota: int | None = Field(description="On-demand chips; of an owner, chips of any tier")
    spot_quota: int | None
    charged: int | float = Field(description="The chips that count against `quota`: held, claimed or on hold")
    held: dict[str, int | float] = Field(description="Chips, by tier")
    recent_chip_hours: dict[str, float] = Field(description="By tier, faded by the half-life")
    use: dict[str, float] = Field(
        description="By tier, in chip-hours for its weight. Of siblings, the least goes first"
    )
    waiting: int = Field(description="Its requests that are in the running")
    waiting_for_limits: int = Field(description="Those of them that a quota or an owner's limit keeps back")
    next: str | None = Field(description="The first of the rest")
    position: int | None = Field(description="That one's place in the pool's queue, from 1")


class PoolSharesView(View):
    location: str
    pool: str
    time: Time
    usage_half_life_seconds: float = Field(description="0 if only what is held now counts")
    next: str | None = Field(description="The first request in the queue that no limit keeps back")
    next_tier: str | None = Field(description="Its tier, whose use decides who is next")
    next_has_hosts: bool = Field(description="Hosts are kept for it, so it goes first whatever its share's use")
    shares: list[ShareView] = Field(description="Each is followed by those below it. Siblings go by `position`")


class SharesView(View):
    pools: list[PoolSharesView]
