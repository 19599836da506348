"""What `fleet import` makes of another system's description of its hosts."""

from typing import NamedTuple


class Imported(NamedTuple):
    fleet_file: str
    left_out: list[str]
