"""Flags' values, as people from Slurm and cloud consoles type them."""

import time
from datetime import datetime

import click
import pytest
from click.testing import CliRunner

from sliceq.api.queued_resources import queued_resource
from sliceq.parsing.typed_times import next_moment_in
from sliceq_cli.jobs.request_flags import ask_options, to_ask
from sliceq_cli.main import cli
from sliceq_cli.operate.kafka_options import stack_kafka
from sliceq_cli.stack.commands import up
from sliceq_cli.time_types import PastTime
from sliceq_slurm.reading import times

HOUR = 3600


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def ask(*arguments):
    """What would be asked for, and what was said on standard error."""
    asked = {}

    @click.command("ask")
    @ask_options
    def command(**flags):
        asked["type"], options = to_ask(flags)
        asked.update(options)

    typed = arguments if "-t" in arguments else ("-t", "gpu-1", *arguments)
    return asked, CliRunner().invoke(type(cli)(commands=[command]), ["ask", *typed], catch_exceptions=False).stderr


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1-12:00:00", 36 * HOUR),
        ("1-12", 36 * HOUR),
        ("0-1:30", 1.5 * HOUR),
        ("02:00:00", 2 * HOUR),
        ("P1DT1H30M", 25.5 * HOUR),
        ("1h30m", 1.5 * HOUR),
        ("UNLIMITED", None),
    ],
)
def test_a_duration_with_one_reading_is_taken_in_silence(text, seconds):
    asked, said = ask("--for", text)
    assert (asked["max_run"], said) == (seconds, "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16:00", "2027-01-05T16:00+01:00"),
        ("9:00", "2027-01-06T09:00+01:00"),
        ("today 9:00", "2027-01-05T09:00+01:00"),
        ("4 PM", "2027-01-05T16:00+01:00"),
        ("12:30am", "2027-01-06T00:30+01:00"),
        ("noon", "2027-01-05T12:00+01:00"),
        ("midnight", "2027-01-06T00:00+01:00"),
        ("Tomorrow", "2027-01-06T00:00+01:00"),
        ("tomorrow 16:00:30", "2027-01-06T16:00:30+01:00"),
        ("16:00 UTC", "2027-01-05T16:00Z"),
        ("2026-07-01 9:30", "2026-07-01T09:30+02:00"),
    ],
)
def test_a_time_is_local_and_one_of_day_is_the_next(text, expected):
    now = datetime.fromisoformat("2027-01-05T10:00+01:00")
    assert next_moment_in(text, now).astimezone() == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("flag", "text", "key", "value", "words"),
    [
        ("--for", "90", "max_run", 90, "--for 90 means 90 seconds, not minutes"),
        ("--valid-after", "16:00:00", "valid_after", 16 * HOUR, "means 16h from now"),
        ("--valid-after", "now+1hour", "valid_after", HOUR, ""),
        ("-t", "gpu:h100:8", "type", "h100:8", ""),
        ("-t", "v4:8", "type", "v4:8", ""),
    ],
)
def test_a_choice_between_readings_is_told(flag, text, key, value, words):
    asked, said = ask(flag, text)
    assert (asked[key], bool(said), words in said) == (value, bool(words), True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--for 1:30", "could be hours or minutes"),
        ("--for P1M", "not a duration"),
        ("--valid-after 01/02/27", "not a time"),
        ("--valid-after 13pm", "not a time"),
        ("--valid-after 0001-01-01", "out of range"),
        ("-t gpu-1 --type=gpu-2", "more than once"),
        ("-t 02:00:00", "a time limit is --for"),
    ],
)
def test_what_has_no_safe_reading_is_refused(line, words):
    asked, said = ask(*line.split())
    assert (asked, words in said) == ({}, True)


@pytest.mark.parametrize(
    ("text", "start", "end", "words"),
    [
        ("2030-03-31T02:30", "2030-03-31T01:30", "2030-03-31T01:30", "skipped"),
        ("2030-10-27T02:30", "2030-10-27T01:30", "2030-10-27T00:30", "twice"),
    ],
)
def test_on_the_night_that_the_clocks_change_nothing_starts_too_soon(text, start, end, words, capsys):
    now = datetime.now().astimezone()
    for key, slurms, expected in (("after", "begin", start), ("until", "deadline", end)):
        asked, said = ask(f"--valid-{key}", text)
        assert asked[f"valid_{key}"] == times.moment(text, slurms, now) == datetime.fromisoformat(f"{expected}Z")
        assert (words in said, words in capsys.readouterr().err) == (True, True)
        from_python = queued_resource("gpu-1", **{f"valid_{key}": datetime.fromisoformat(text)})
        assert [*from_python["queueingPolicy"].values()] == [f"{expected}:00.000Z"]
    assert PastTime().convert(text, None, None) == datetime.fromisoformat(f"{end}Z").timestamp() * 1000


def test_a_day_whose_midnight_is_skipped_is_still_that_day(monkeypatch):
    monkeypatch.setenv("TZ", "CST5CDT,M3.2.0/0,M11.1.0/1")
    time.tzset()
    begin = times.moment("2030-03-10T09:00", "begin", datetime.now().astimezone())
    assert begin == datetime.fromisoformat("2030-03-10T09:00-04:00")


def test_of_a_repeated_flag_or_key_the_last_counts_and_that_is_told():
    asked, said = ask("--for", "1h", "--for=2h", "--label", "a=1", "--label", "a=2", "--tag", "x", "--tag", "y")
    assert (asked["max_run"], asked["labels"], len(said.splitlines())) == (2 * HOUR, {"a": "2"}, 2)
    assert ask("-t", "gpu-1", "-t", "gpu-1")[1] == ""


def test_a_past_time_may_be_written_as_for_sacct():
    assert len({round(PastTime().convert(text, None, None), -9) for text in ("now-9000days", "9000d ago")}) == 1


@pytest.mark.parametrize(
    ("flags", "kafka"), [("", "there:1"), ("--kafka-port 9", None), ("--kafka-port 9 --kafka here:1", "here:1")]
)
def test_a_typed_kafka_port_beats_the_variable_that_names_a_cluster(monkeypatch, flags, kafka):
    monkeypatch.setenv("SLICEQ_KAFKA", "there:1")
    with up.make_context(
        "up", f"--fleet f --data d {flags}".split(), click.Context(cli, **cli.context_settings)
    ) as context:
        assert stack_kafka(context.params["kafka"]) == kafka


@pytest.mark.parametrize(
    ("waits", "alternatives"),
    [
        ([], ["a100:8", "v100-16"]),
        (["10m"], [("a100:8", 600), ("v100-16", 600)]),
        (["0s", "1h"], ["a100:8", ("v100-16", HOUR)]),
    ],
)
def test_or_after_is_for_all_alternatives_or_for_each(waits, alternatives):
    flags = [word for wait in waits for word in ("--or-after", wait)]
    assert ask("--or", "a100:8", "--or", "v100-16", *flags)[0]["alternatives"] == alternatives


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("create a -t gpu-1 --or-after 1m", "goes with --or"),
        ("create a -t gpu-1 --or b-1 --or-after 1m --or-after 2m", "one for each"),
        ("create a -t gpu-1 --borrow --spot", "--borrow excludes"),
        ("update a", "Say what to change"),
        ("update a --for UNLIMITED", "cannot be lifted"),
        ("update a --for 1h --extend 1h", "exclude each other"),
        ("update a --pause --force", "--force goes with"),
        ("checkpoint", "Give a NAME"),
    ],
)
def test_flags_for_sharing_that_make_no_sense_are_wrong_usage(line, words):
    result = CliRunner().invoke(cli, line.split(), env={"SLICEQ_NAME": None}, catch_exceptions=False)
    assert (result.exit_code, words in result.stderr) == (2, True)
