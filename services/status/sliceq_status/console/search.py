"""What is typed into a search box, and the page of results that is wanted."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from sliceq.model.names import parse_name
from sliceq.parsing import hostlists
from sliceq.parsing.documents import Invalid
from sliceq_status.console.board import Json

T = TypeVar("T")

PAGE_SIZE = 50
_LONGEST_HOST_LIST = 65_536


def _test_for(word: str) -> Callable[[str], bool]:
    """A full name that was pasted in counts as `project/id`, and a host list as any of its hosts."""
    part = (f"{name.project}/{name.id}" if (name := parse_name(word)) else word).casefold()
    with suppress(Invalid):
        if 0 < hostlists.count(part) <= _LONGEST_HOST_LIST and (hosts := set(hostlists.expand(part))) != {part}:
            return lambda text: part in text or not hosts.isdisjoint(text.split())
    return lambda text: part in text


class Search(BaseModel, frozen=True):
    q: str = Field("", max_length=500)
    page: int = Field(1, ge=1)

    def among(self, items: Iterable[T], text_of: Callable[[T], str]) -> list[T]:
        """Those that have every word. Their texts are casefolded."""
        found = list(items)
        for word in set(self.q.split()):
            if found:
                test = _test_for(word)
                found = [each for each in found if test(text_of(each))]
        return found

    def cut(self, items: Sequence[Any], describe: Callable[[Any], object]) -> Json:
        """A list shrinks while it is watched, so a page past its end is the last page."""
        page = min(self.page, max(1, math.ceil(len(items) / PAGE_SIZE)))
        rows = [describe(item) for item in items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
        return {"rows": rows, "total": len(items), "page": page, "pageSize": PAGE_SIZE}
