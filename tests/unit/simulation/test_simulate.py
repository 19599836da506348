import json
import re

import pytest
from click.testing import CliRunner

from sliceq_cli.main import cli
from tests.support.auditor import Auditor
from tests.support.builders import create, location, name_of, pool, verb

JOBS = "id,submit,duration,chips\na,0,100,16\nb,10,1200.5,9\n"


@pytest.fixture
def simulate(tmp_path):
    def simulate_(workload, *flags):
        (tmp_path / "fleet.yaml").write_text(json.dumps({"locations": {"lab": location({"gpu": pool(2)})}}))
        (tmp_path / "workload").write_text(workload)
        return CliRunner().invoke(
            cli, ["simulate", "--fleet", f"{tmp_path}/fleet.yaml", f"{tmp_path}/workload", *flags]
        )

    return simulate_


def test_waits_and_use_are_measured_with_sizes_rounded_up(simulate):
    totals = json.loads(simulate(JOBS + "c,1300.5,1300.5,8\n", "--json").stdout)
    assert {key: totals[key] for key in ("jobs", "started", "meanWaitSeconds", "maxWaitSeconds", "utilization")} == {
        "jobs": 3,
        "started": 3,
        "meanWaitSeconds": 30,
        "maxWaitSeconds": 90,
        "utilization": 0.75,
    }


def test_ends_come_before_arrivals_of_the_same_instant(simulate, tmp_path):
    simulate("id,submit,duration,chips\nb,100,1,16\na,0,100,16\n", "--events", f"{tmp_path}/out")
    paths = Auditor(map(json.loads, (tmp_path / "out").read_text().splitlines())).paths
    assert paths[name_of("b", "default")][:3] == ["CREATING", "ACCEPTED", "PROVISIONING"]


def test_a_declared_limit_cuts_a_job_short(simulate):
    totals = json.loads(simulate("id,submit,duration,chips,limit\na,0,100,16,40\nb,0,1,16,\n", "--json").stdout)
    assert totals["maxWaitSeconds"] == 40


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + JOBS.replace("\n", "\r\n"),
        JOBS.replace(",", ";").replace(".", ","),
        JOBS.replace(",", "\t"),
        JOBS.replace("1200.5", '"1,200.5"'),
        "Jobs of May, by team\n\n" + JOBS.replace("id,submit", " ID , Submit") + ",,,\n\n",
        "notes,chips,duration,submit,id,tier\nx,16,100,0,a,On Demand\n,9.0,1200.5,10,b,\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_result(simulate, text):
    assert simulate(text, "--json").stdout == simulate(JOBS, "--json").stdout != ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (JOBS + "c,soon,1,1\n", "line 4: submit must be a number, not 'soon'"),
        (JOBS + "c,1,,1\n", "line 4: duration is empty"),
        (JOBS + "Total,10,1300.5,25\n", "line 4: this looks like a row of totals"),
        (JOBS + "c d,1,1,16\n", "line 4: create.queuedResourceId: 'c d' is not a valid id"),
        (JOBS + "c,1,1,-1\n", "line 4: chips must be 0 or more"),
        (JOBS + "c,1,1,0\n", "gpu has no coresPerHost"),
        (JOBS + "a,1,1,1\n", "line 4: the id a is on line 2 too"),
        (JOBS + "c,1,1,200,1\n", "line 4: 5 cells under 4 columns"),
        ("id;submit;duration;chips\na;0;1.200;1\n", "line 2: duration '1.200' could be 1.200 or 1200"),
        (JOBS.replace("chips", "gpus"), "line 1: the header lacks chips"),
        (JOBS.replace("chips", "chips,priorty"), "did you mean 'priority'?"),
        ('{"release": {}}\n', 'line 1: "at" must be a number'),
        ('{"at": 0, "release": {}}\n{oops\n', "line 2: the record is not valid JSON"),
    ],
)
def test_a_row_that_cannot_be_used_is_named_by_line(simulate, text, words):
    result = simulate(text)
    assert result.exit_code == 1
    assert words in result.stderr


def test_commands_are_answered_as_the_live_system_would(simulate, tmp_path):
    lines = [
        {"at": 0, **create("a", "gpu-16")},
        {"at": 1, **create("b", "gpu-16", at="nowhere")},
        {"at": 2, **create("c", body={"sopt": {}})},
        {"at": 7.25, **verb("release", "a")},
    ]
    result = simulate("\n".join(map(json.dumps, lines)), "--events", f"{tmp_path}/out")
    events = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [event["data"]["error"]["code"] for event in events if "seq" not in event["data"]] == [5, 3]
    assert [event["time"] for event in events if event["data"].get("to") == "SUSPENDED"] == ["1970-01-01T00:00:07.250Z"]
    assert "line 3: refused: create.queuedResource.sopt" in result.stderr


def test_results_are_broken_down_by_project_and_by_size(simulate):
    text = simulate("id,submit,duration,chips,project\na,0,100,16,x\nb,10,5,3,y\nc,10,5,4,y\n").stdout
    rows = {line.split()[0]: line.split()[1:4] for line in text.splitlines() if line}
    assert [rows[name] for name in ("x", "y", "3-4", "9-16")] == [
        ["1", "1", "0s"],
        *[["2", "2", "1m30s"]] * 2,
        ["1", "1", "0s"],
    ]


def test_a_preempted_job_starts_over(simulate):
    totals = json.loads(simulate("id,submit,duration,chips,tier\na,0,100,16,spot\nb,50,20,8,\n", "--json").stdout)
    assert (totals["preemptions"], totals["maxWaitSeconds"], totals["utilization"]) == (1, 30, (80 + 10 + 100) / 200)


def test_the_report_draws_use_and_queue_depth(simulate, tmp_path):
    simulate("id,submit,duration,chips\na,0,50,8\nb,0,50,16\n", "--report", f"{tmp_path}/report.html")
    use, depth = re.findall(r'<polygon points="([^"]*)"', (tmp_path / "report.html").read_text())
    assert {"100,90.0", "800,0.0"} <= set(use.split())
    assert {"100,90.0", "800,180.0"} <= set(depth.split())


def test_a_workload_that_outlasts_the_calendar_ends_with_a_warning(simulate):
    result = simulate(
        "id,submit,duration,chips\n" + "".join(f"j{n},0,{100 * 365 * 86400},16\n" for n in range(90)), "--json"
    )
    assert (result.exit_code, json.loads(result.stdout)["started"]) == (0, 71)
    assert "stopped at the year 9000" in result.stderr


def test_results_count_the_jobs_that_were_cut_or_never_finished(simulate):
    jobs = "id,submit,duration,chips,limit\ncut,0,500,8,100\nshort,0,50,8,100\nexact,0,100,8,100\nhuge,0,1,64,\n"
    totals = json.loads(simulate(jobs, "--json").stdout)
    assert (totals["cut"], totals["unfinished"], totals["bySize"]["5-8"]["unfinished"]) == (1, 1, 0)
    assert "Cut at their limit: 1. Never finished: 1." in simulate(jobs).stdout


def test_a_project_may_be_named_like_an_account(simulate):
    jobs = "id,submit,duration,chips,project,pool\na,0,10,8,vision@gpu,GPU\nb,0,10,8,example.com:speech,\n"
    projects = json.loads(simulate(jobs, "--json").stdout)["byProject"]
    assert {name: each["started"] for name, each in projects.items()} == {"vision@gpu": 1, "example.com:speech": 1}


@pytest.mark.parametrize("type_", ["gpu", "tpu-8"])
def test_a_wrong_type_is_refused_with_the_types_that_there_are(simulate, type_):
    result = simulate(json.dumps({"at": 0, **create("a", type_)}))
    assert "the types here are: gpu-1 to gpu-8 or whole hosts such as gpu-16" in result.stderr


def test_durations_may_be_written_as_slurm_prints_them(simulate):
    def results(*rows):
        return json.loads(simulate("\n".join(["id,submit,duration,chips,limit", *rows]), "--json").stdout)

    typed = results("a,0,1-12:00:00,16,UNLIMITED", "b,0,3h,16,02:00:00", "c,0,1,16,")
    assert typed == results("a,0,129600,16,", "b,0,10800,16,7200", "c,0,1,16,")
    assert typed["maxWaitSeconds"] == 129600 + 7200
    assert "line 4: duration '1:30' could be hours or minutes" in simulate(JOBS + "c,0,1:30,1\n").stderr


def test_json_lines_may_have_comments_and_quoted_times_and_an_array_is_named(simulate):
    lines = [json.dumps({"at": "0", **create("a")}), json.dumps({"at": "7.5", **verb("release", "a")})]
    totals = json.loads(simulate("\n".join(["# May", *lines]), "--json").stdout)
    assert (totals["started"], totals["unfinished"]) == (1, 0)
    assert "line 1: this is a JSON array" in simulate(f"[\n{lines[0]}\n]").stderr
