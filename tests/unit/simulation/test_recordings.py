import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from sliceq.parsing.files import read_fleet_file
from sliceq_cli.main import cli
from sliceq_slurm.history.workload import read_recording

EXAMPLE = Path(__file__).parents[3] / "examples/slurm"
ROW = {
    "JobID": "1",
    "Partition": "gpu",
    "Submit": "2026-03-02T09:00:00",
    "Start": "2026-03-02T09:01:00",
    "End": "2026-03-02T10:01:00",
    "AllocTRES": "cpu=4,gres/gpu=2,node=1",
}


def sacct(*changes, end="\n"):
    """A header, and a row for each change. None takes a column away."""
    rows = [{key: cell for key, cell in (ROW | change).items() if cell is not None} for change in changes]
    return "".join("|".join(cells) + end for cells in (rows[0], *(row.values() for row in rows)))


@pytest.fixture(scope="module")
def fleet():
    return Path(__file__).parents[2] / "fixtures/imported/orion.yaml"


@pytest.fixture
def simulate(fleet, tmp_path):
    def simulate_(text, *flags):
        (tmp_path / "history").write_bytes(text.encode("latin-1"))
        return CliRunner().invoke(cli, ["simulate", f"--fleet={fleet}", f"{tmp_path}/history", *flags])

    return simulate_


@pytest.fixture
def specs(fleet):
    def specs_(text, pool=None):
        recording = read_recording(Path("history"), text.encode("latin-1"), read_fleet_file(fleet), pool)
        return [
            (create.spec.pool, [node.chips for node in create.spec.nodes], duration / 1000)
            for _, _, create, duration in recording.arrivals
        ]

    return specs_


def causes(totals):
    return {each["cause"]: each["firstLines"] for each in totals["leftOut"]}


def test_recorded_waits_stand_beside_the_simulated_ones(simulate, tmp_path):
    history = (EXAMPLE / "sacct.txt").read_text()
    totals = json.loads(simulate(history, "--json", f"--events={tmp_path}/events").stdout)
    assert (totals["jobs"], totals["started"], totals["recorded"], totals["cut"]) == (5, 5, 5, 1)
    assert (totals["maxWaitSeconds"], totals["recordedMaxWaitSeconds"]) == (5 * 3600, 5 * 3600 + 60)
    assert totals["byProject"]["vision"]["recordedMeanWaitSeconds"] == 50
    assert totals["byProject"]["speech"]["recordedMeanWaitSeconds"] == (18060 + 10) / 2
    assert causes(totals) == {
        "a job step, which its job includes": [3],
        "the job never started": [7],
        "the job had not ended": [9],
    }
    assert '"owner":"u2"' in (tmp_path / "events").read_text()
    printed = simulate(history, f"--report={tmp_path}/report").stdout
    for text in (printed, (tmp_path / "report").read_text()):
        assert "RECORDED" in text
        assert "Recorded: mean 1h" in text
        assert "the job never started" in text


def test_a_history_runs_in_the_queues_that_its_cluster_is_imported_with(tmp_path):
    files = [f"{EXAMPLE}/slurm.conf", f"--gres={EXAMPLE}/gres.conf", f"--topology={EXAMPLE}/topology.conf"]
    (tmp_path / "fleet.yaml").write_text(CliRunner().invoke(cli, ["fleet", "import", *files]).stdout)
    result = CliRunner().invoke(cli, ["simulate", f"--fleet={tmp_path}/fleet.yaml", f"{EXAMPLE}/sacct.txt", "--json"])
    totals = json.loads(result.stdout)
    assert {name: each["started"] for name, each in totals["byQueue"].items()} == {"batch": 1, "gpu": 2, "h100": 2}
    assert (totals["maxWaitSeconds"], totals["cut"], totals["changed"]) == (5 * 3600, 1, [])


def test_a_job_goes_to_the_pool_of_its_host_in_its_own_shape(specs):
    assert specs((EXAMPLE / "sacct.txt").read_text()) == [
        ("h100", [8] * 4, 21600),
        ("h100", [2], 7220),
        ("gpu-a100", [1], 21600),
        ("gpu-v100", [1], 600),
        ("batch", [8, 8], 93600),
    ]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"AllocTRES": "gres/gpumem=80G,gres/gpu:h100=2"},
        {"AllocTRES": "", "ReqTRES": "cpu=1,gres/gpu=2"},
        {"AllocTRES": "cpu=4,node=1", "AllocGRES": "gpu:2"},
        {"AllocTRES": None, "AllocGRES": "7696487:2"},
        {"AllocTRES": None, "ReqGRES": "gpu:h100:2", "NNodes": "1"},
        {"End": None, "ElapsedRaw": "3600", "TimelimitRaw": "90"},
        {"Submit": "1772442000", "Eligible": "Unknown", "Timelimit": "UNLIMITED"},
        {"JobID": None, "JobIDRaw": "7", "JobName": "a|b||caf\xe9", "NNodes": "1"},
        {"JobName": "a|b", "Eligible": "2026-03-02T09:00:00", "Constraints": "x|y|z", "NNodes": "1"},
    ],
)
@pytest.mark.parametrize("end", ["\n", "|\r\n"])
def test_each_set_of_columns_means_the_same(specs, change, end):
    assert specs(sacct({"Partition": "h100"} | change, end=end)) == [("h100", [2], 3600)]


@pytest.mark.parametrize(
    "form", [{"delimiter": ";"}, {"delimiter": "\t"}, {"delimiter": ","}, {"delimiter": "|", "quoting": csv.QUOTE_ALL}]
)
def test_a_history_that_a_spreadsheet_has_saved_means_the_same(specs, form):
    saved = io.StringIO()
    csv.writer(saved, **form).writerows(line.split("|") for line in sacct({"Partition": "h100"}).splitlines())
    assert specs(saved.getvalue()) == [("h100", [2], 3600)]


def test_without_hosts_the_partition_and_type_choose_the_pool(specs):
    typed, on_cores = {"AllocTRES": "gres/gpu:v100=2"}, {"JobID": "2", "Partition": "batch", "AllocTRES": "cpu=40"}
    assert specs(sacct(typed, on_cores)) == [("gpu-v100", [2], 3600), ("batch", [20, 20], 3600)]
    assert specs(sacct({}), "h100") == [("h100", [2], 3600)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"JobID": "1"}, "an earlier row has the same run"),
        ({"Partition": "gpu"}, "could mean several pools"),
        ({"Start": "Unknown"}, "never started"),
        ({"Start": ROW["End"], "State": "CANCELLED by 0"}, "never started"),
        ({"End": "Unknown"}, "had not ended"),
        ({"Start": "2026-03-02T08:30:00"}, "out of order"),
        ({"Start": "Ystday 09:01"}, "SLURM_TIME_FORMAT"),
        ({"Submit": "0001-01-01T00:00:00"}, "out of range"),
        ({"Timelimit": "3-00:00:00"}, "longer than pool h100 allows"),
        ({"Timelimit": "INVALID"}, "Timelimit is not a length"),
        ({"AllocTRES": "gres/gpu=1K"}, "larger than pool h100"),
        ({"AllocTRES": "cpu=1,gres/shard=1"}, "has no partsPerChip"),
        ({"AllocTRES": "cpu=1,gres/mps=50"}, "through MPS"),
        ({"AllocTRES": "cpu=1,mem=lots"}, "memory is not a size"),
        ({"AllocTRES": "node=2", "ReqGRES": "gpu:2"}, "one node or all"),
        ({"JobName": "two\nlines"}, "as many cells"),
        ({"JobName": "a|b", "Comment": "c"}, "hide which cell"),
        ({"Account": "a b"}, "not a project's name"),
    ],
)
def test_a_row_that_cannot_be_used_is_listed_by_cause(simulate, change, words):
    good = {
        "Partition": "h100",
        "State": "",
        "Timelimit": "",
        "ReqGRES": "",
        "JobName": "",
        "Account": "",
        "Comment": "",
    }
    totals = json.loads(simulate(sacct(good, good | {"JobID": "2"} | change), "--json").stdout)
    ((cause, lines),) = causes(totals).items()
    assert (totals["jobs"], lines[0]) == (1, 3)
    assert words in cause


def test_each_run_of_a_job_counts_and_dumps_can_be_joined(specs):
    again = {"Submit": ROW["End"], "Start": ROW["End"], "End": "2026-03-02T10:02:00"}
    assert [duration for *_, duration in specs(sacct({}) + "\n" + sacct(again), "h100")] == [3600, 60]


def test_recorded_waits_are_those_of_the_jobs_that_started_here(simulate):
    never = {"JobID": "2", "Start": ROW["End"], "AllocTRES": "cpu=13,node=13", "Partition": "cpu"}
    totals = json.loads(simulate(sacct({"Partition": "h100"}, never), "--json").stdout)
    assert (totals["jobs"], totals["started"], totals["recordedMaxWaitSeconds"]) == (2, 1, 60)


def test_swf_is_read_with_its_unknowns(simulate):
    rows = [
        "1 0 5 100 32 -1 -1 32 200 -1 1 3 2 -1 1 -1 -1 -1",
        "2\t10.5  -1 50 -1 -1 -1 9 -1 -1 0 -1 -1 -1 1 -1 -1 -1",
        "2 10.5 -1 20 9 -1 -1 9 -1 -1 2 -1 -1 -1 1 -1 -1 -1",
        "3 20 7 -1 -1 -1 -1 8 60 -1 5 3 2 -1 1 -1 -1 -1",
        "4 30 nan 1 1 -1 -1 1 60 -1 1 3 2 -1 1 -1 -1 -1",
        "5 40 0 1 1",
    ]
    totals = json.loads(simulate("; Note: long\n" * 60 + "\n".join(rows), "--json", "--pool=h100").stdout)
    assert (totals["started"], totals["maxWaitSeconds"], list(totals["byProject"])) == (2, 89.5, ["default", "group2"])
    assert (totals["recorded"], totals["recordedMeanWaitSeconds"]) == (1, 5)
    assert sorted(causes(totals).values()) == [[63], [64], [65], [66]]
    assert totals["changed"][0]["firstLines"] == [62]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (sacct({"Submit": None, "AllocTRES": None}), "lacks Submit; AllocTRES or"),
        (sacct({}).replace("|", "   "), "--parsable2"),
        (sacct({}).replace("|", ","), "leave out --delimiter"),
        (sacct({}).partition("\n")[2], "needs its header"),
        (sacct({"Start": "None"}), "no row can be used: line 2: the job never started"),
    ],
)
def test_a_history_that_cannot_be_used_says_what_to_run(simulate, text, words):
    result = simulate(text)
    assert result.exit_code == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    "text", ["id|submit|duration|chips|JobID\na|0|1|1|7\n", "id submit duration chips a b c d e f\n1" + " 1" * 9]
)
def test_a_csv_that_looks_like_a_history_is_still_a_csv(simulate, text):
    assert json.loads(simulate(text.replace(" ", "\t"), "--json").stdout)["started"] == 1


def test_a_job_that_had_no_limit_is_not_cut_at_the_pools_default(simulate):
    long = {"End": "2026-03-03T09:00:00", "NodeList": "gpu01", "Timelimit": "Partition_Limit"}
    totals = json.loads(simulate(sacct(long), "--json").stdout)
    assert (totals["started"], totals["cut"]) == (1, 0)
