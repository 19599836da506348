"""The comparison of surfaces notices what would break a program, and lets additions pass."""

from enum import StrEnum
from typing import Literal, Required, TypedDict, Unpack

import click
import pytest
from pydantic import Field, create_model

from tests.support.surface import command_line, python_api
from tests.support.surface.comparison import breaks
from tests.support.surface.documented import Docs
from tests.support.surface.json_schemas import as_input, as_output
from tests.support.surface.recordings import recorded, surprises


def holds(verdict, found):
    """A verdict is a part of the first sentence, or None where nothing breaks."""
    return found == [] if verdict is None else bool(found) and verdict in found[0]


@pytest.mark.parametrize(
    ("today", "verdict"),
    [
        (lambda name, state="ACTIVE", more=1, *, timeout=None, cause=None: None, None),
        (lambda name=None, state="ACTIVE", timeout=None: None, None),
        (lambda name, state="ACTIVE": None, "timeout is gone"),
        (lambda id_, state="ACTIVE", *, timeout=None: None, "name is gone"),
        (lambda name, more=1, state="ACTIVE", *, timeout=None: None, "state > index was 1, and is 2"),
        (lambda name, *, state="ACTIVE", timeout=None: None, "state > index is gone"),
        (lambda name, /, state="ACTIVE", *, timeout=None: None, "name > keyword is gone"),
        (lambda name, state="FAILED", *, timeout=None: None, "state > default was"),
        (lambda name, state="ACTIVE", *, timeout: None, "timeout > default is gone"),
        (lambda name, state="ACTIVE", *, timeout=None, cause: None, "cause is newly demanded"),
    ],
)
def test_a_signature_may_only_gain_what_is_optional(today, verdict):
    released = python_api.describe(lambda name, state="ACTIVE", *, timeout=None: None)
    assert holds(verdict, breaks(released, python_api.describe(today)))


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"nodes": int, "after": str}, None),
        ({"count": int}, "nodes is gone"),
        ({"nodes": Required[int]}, "nodes > required is newly demanded"),
    ],
)
def test_unpacked_options_count_as_keywords(options, verdict):
    def taking(fields):
        def create(**_: Unpack[TypedDict("Options", fields, total=False)]): ...

        return python_api.describe(create)

    assert holds(verdict, breaks(taking({"nodes": int}), taking(options)))


def enum_of(*values):
    return StrEnum("Reason", {value: value for value in values})


def schema_as(direction):
    return lambda model: direction(model.model_json_schema(), model.model_json_schema())


@pytest.mark.parametrize("describe", [python_api.describe, schema_as(as_output)])
@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"cause": str}, None),
        ({"owner": str}, None),
        ({"owner": None}, "owner is gone"),
        ({"chips": int | None}, "chips > gives was"),
        ({"reason": enum_of("QUOTA", "BEHIND", "DEPENDENCY")}, "reason > closed was"),
        ({"reason": enum_of("QUOTA")}, "reason > closed was"),
        ({"reason": str}, "reason > "),
    ],
)
def test_a_nested_view_may_gain_fields_but_no_new_kind_of_value(describe, changes, verdict):
    def view(name, fields):
        inner = create_model(name, **{key: kind for key, kind in fields.items() if kind})
        return describe(create_model("Outer", steps=list[inner]))

    fields = {"chips": int, "owner": str | None, "reason": enum_of("QUOTA", "BEHIND")}
    assert holds(verdict, breaks(view("Step", fields), view("Renamed", fields | changes)))


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"cause": (str | None, None)}, None),
        ({"job": (create_model("Job", command=str) | None, None)}, None),
        ({"kind": (Literal["lease", "command", "agent"], "lease")}, None),
        ({"count": (int | str, Field(1, le=16))}, None),
        ({"cause": str}, ".cause is newly demanded"),
        ({"kind": Literal["lease"]}, ".kind > one of was"),
        ({"count": (int, Field(1, le=4))}, ".count > at most was 8, and is 4"),
        ({"count": (int, Field(1, ge=1, le=8))}, ".count > at least is newly demanded"),
        ({"count": (int, Field(2, le=8))}, ".count > default was"),
        ({"note": str | None}, ".note > required is newly demanded"),
        ({"note": (str, None)}, ".note > accepts was"),
    ],
)
def test_an_input_may_only_accept_more(changes, verdict):
    fields = {"kind": Literal["lease", "command"], "count": (int, Field(1, le=8)), "note": (str | None, None)}
    released, today = (schema_as(as_input)(create_model("Body", **each)) for each in (fields, fields | changes))
    assert holds(verdict, breaks(released, today))


def project(*flags, **changes):
    return click.Option(flags or ["--project", "-p"], **{"envvar": "SLICEQ_PROJECT", "default": "default", **changes})


NAME = click.Argument(["name"])


@pytest.mark.parametrize(
    ("parameters", "verdict"),
    [
        ([click.Argument(["id"], required=False), project("--team", "--project", "-p"), click.Option(["--x"])], None),
        ([project()], "get > argument 1 is gone"),
        ([NAME, click.Argument(["more"]), project()], "get > argument 2 is newly demanded"),
        ([NAME, project("--team", "-p")], "get > --project is gone"),
        ([NAME, project("--project")], "get > -p is gone"),
        ([NAME, project("--project"), click.Option(["--pool", "-p"])], "get > -p > short for was '--project'"),
        ([NAME, project(envvar="SLICEQ_TEAM")], "--project > variables was"),
        ([NAME, project(default="other")], "--project > default was"),
        ([NAME, project(is_flag=True, default=False)], "--project > takes was"),
        ([NAME, project(), click.Option(["--why"], required=True)], "get > --why is newly demanded"),
    ],
)
def test_a_command_may_only_gain_what_is_optional(parameters, verdict):
    released, today = (
        command_line.describe(click.Group(commands=[click.Command("get", params=each)]))
        for each in ([NAME, project()], parameters)
    )
    assert holds(verdict, breaks(released, today))


@pytest.mark.parametrize(
    ("section", "path", "value"),
    [
        ("python", ["sliceq", "Client", "why"], None),
        ("python", ["sliceq", "Client", "create", "same_rack"], None),
        ("python", ["sliceq", "TimedOut", "bases"], ["SliceqError", "Exception", "BaseException"]),
        ("python", ["sliceq", "HostState", "closed"], ["UP", "DRAINING", "DOWN", "MAINTENANCE"]),
        ("commands", ["sliceq", "host", "drain"], None),
        ("routes", ["GET /sliceq/v1/watch", "query after"], None),
        ("grpc", ["google.longrunning.Operations", "GetOperation"], None),
        ("topics", ["topics"], ["requests", "events"]),
        ("events", ["sliceq.deleted.v1", "data"], ["seq"]),
        ("metrics", ["status", "sliceq_chips", "type"], "counter"),
        ("metrics", ["status", "sliceq_chips", "labels"], ["location", "pool"]),
    ],
)
def test_one_change_to_a_recording_is_found_where_it_was_made(section, path, value):
    part = today = recorded("e95f7b7", section)
    for name in path[:-1]:
        part = part[name]
    del part[path[-1]]
    part |= {path[-1]: value} if value else {}
    (found,) = breaks(recorded("e95f7b7", section), today)
    assert found.startswith(" > ".join(path))


def test_only_what_the_user_docs_show_is_recorded(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("Run `sliceq get --max-run 1h` to close it.\n```\nSLICEQ_URL=x\n```")
    (tmp_path / "docs/architecture.md").write_text("`full_name` and `--inner`")
    shown = {"--max-run": {}, "--url": {"variables": ["SLICEQ_URL"]}, ".maxRun": {}, "name": {"required": True}}
    hidden = {"--inner": {}, "close": {}, "full_name": {}, "GET /sliceq/v1/{name}/secret": {}}
    assert Docs(tmp_path).shown({"get": shown | hidden, **hidden}) == {"get": shown}


def test_an_intended_break_passes_only_while_it_is_one():
    unchanged = recorded("9d543b8", "commands")
    assert "listed as intended, but untrue: sliceq > upgrade is gone" in surprises("commands", unchanged)
    del unchanged["sliceq"]["upgrade"], unchanged["sliceq"]["get"]
    assert [each for each in surprises("commands", unchanged) if "untrue" not in each] == ["sliceq > get is gone"]
