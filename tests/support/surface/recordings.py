"""The recorded surfaces: a folder for each release, and in it a file for each section."""

import json
from pathlib import Path

import yaml

from tests.support.surface.comparison import breaks
from tests.support.surface.intended_breaks import INTENDED_BREAKS

FOLDER = Path(__file__).parents[2] / "fixtures/released"
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/python.yaml"))

_WORTH_SHARING = 200
"""Characters. A part that is longer is written once, and then referred to."""


def recorded(release, section):
    return yaml.safe_load((FOLDER / release / f"{section}.yaml").read_text())


def surprises(section, today):
    """What `today` breaks of any release without intent, and the intended breaks that it does not have."""
    found = {each for release in RELEASES for each in breaks(recorded(release, section), today)}
    intended = set(INTENDED_BREAKS.get(section, ()))
    return sorted(found - intended) + [f"listed as intended, but untrue: {each}" for each in sorted(intended - found)]


def record(release, section, surface):
    (FOLDER / release).mkdir(exist_ok=True)
    text = yaml.dump(_shared(surface, {}), Dumper=_Dumper, sort_keys=False, width=1000)
    (FOLDER / release / f"{section}.yaml").write_text(text)


def _shared(part, seen):
    if not isinstance(part, dict):
        return part
    text, copy = json.dumps(part), {name: _shared(value, seen) for name, value in part.items()}
    return seen.setdefault(text, copy) if len(text) > _WORTH_SHARING else copy


class _Dumper(yaml.SafeDumper):
    """A part with no parts of its own takes one line."""

    def represent_part(self, part):
        is_short_leaf = not any(isinstance(value, dict) for value in part.values()) and len(json.dumps(part)) < 250
        return self.represent_mapping("tag:yaml.org,2002:map", part, flow_style=is_short_leaf)

    def represent_values(self, values):
        return self.represent_sequence("tag:yaml.org,2002:seq", values, flow_style=True)


_Dumper.add_representer(dict, _Dumper.represent_part)
_Dumper.add_representer(list, _Dumper.represent_values)
