"""What a request's chips are doing."""

from pydantic import Field

from sliceq.api.views import View


class ChipUseView(View):
    chip: int
    utilization: float | None = Field(None, description="From 0 to 1. Null where it cannot be measured")
    memory_bytes: int | None = None


class HostUseView(View):
    host: str
    rank: int
    chips: list[ChipUseView] = []
    idle_seconds: float = Field(0, description="For how long its chips have done nothing")
    error: str | None = Field(None, description="Why there are no figures")


class UseView(View):
    hosts: list[HostUseView]
