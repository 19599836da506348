"""The rules of Slurm's commands. tests/conformance/slurm sets them beside Slurm itself."""

import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from sliceq import SliceqError
from sliceq.api.summaries import PoolSummary, RequestSummary
from sliceq.explain.summaries import pool_summaries
from sliceq.model.jobs import SlurmJob
from sliceq.model.log_paths import fill_in
from sliceq.model.slurm import node_list
from sliceq.parsing.files import read_fleet_file
from sliceq.parsing.queued_resource import QueuedResourceDocument
from sliceq_cli.slurm.install import install_in
from sliceq_cli.slurm.main import COMMANDS
from sliceq_slurm.reading import file_names, mail, request, scripts, steps, times
from sliceq_slurm.reading.ids import hosts_in
from sliceq_slurm.reading.job_options import SBATCH, SRUN
from sliceq_slurm.reading.partitions import features_of, pools_called, pools_for
from sliceq_slurm.reading.sizing import sizes_in
from sliceq_slurm.showing import accounting, columns, queue, records
from sliceq_slurm.showing.jobs import Line
from sliceq_slurm.showing.states import reason_of, state_of

NOW = datetime(2027, 1, 5, 13, 0).astimezone()
GPU = {"runs_jobs": True, "hosts": 4, "chips": 8, "cores": 64, "memory_mib": 800 * 1024}
POOLS = [
    PoolSummary(name="gpu-a100", attributes=(("gpu", "A100_80"), ("ib", "true")), max_run_seconds=3600, **GPU),
    PoolSummary(name="gpu-v100", **GPU),
    PoolSummary(name="cpu", is_cpu=True, runs_jobs=True, hosts=4, chips=16, cores=16, memory_mib=64 * 1024),
]


def asked(line):
    options = SBATCH.read(line.split())[0]
    request.check_job(options)
    body = request.queued_resource(options, sizes_in(pools_for(options, POOLS), options), [], NOW)
    return QueuedResourceDocument.model_validate(body)


@pytest.mark.parametrize(
    ("line", "nodes", "types"),
    [
        ("", 1, "cpu-1"),
        ("-c 2 --mem 17G", 1, "cpu-5"),
        ("-n 20", 2, "cpu-10"),
        ("-N 2-4 -n 40", 3, "cpu-14"),
        ("-N 4 -n 2", 2, "cpu-1"),
        ("--gres gpu:1", 1, "gpu-a100-1 gpu-v100-1"),
        ("-p gpu -G 1 -t 61", 1, "gpu-v100-1"),
        ("-p gpu-v100,gpu-a100 -G 1", 1, "gpu-v100-1 gpu-a100-1"),
        ("--gres gpu:v100:1 -c 9", 1, "gpu-v100-2"),
        ("--gpus a100_80:1 --mem-per-gpu 250G", 1, "gpu-a100-3"),
        ("-C ib -G 12", 2, "gpu-a100-6"),
        ("-C v100 -N 2 --ntasks-per-node 3 --gpus-per-task 2", 2, "gpu-v100-6"),
        ("-p gpu-v100 --exclusive", 1, "gpu-v100-8"),
    ],
)
def test_a_job_gets_the_fewest_chips_whose_share_is_enough(line, nodes, types):
    document = asked(line)
    (spec,) = document.tpu.node_spec
    others = [each.accelerator_type for each in document.scheduling.alternatives or ()]
    assert (spec.several.node_count if spec.several else 1, [spec.node.accelerator_type, *others]) == (
        nodes,
        types.split(),
    )


@pytest.fixture(scope="module")
def imported():
    (fleet,) = read_fleet_file(Path(__file__).parents[2] / "fixtures/imported/overlapping.yaml").values()
    return pool_summaries(fleet, lambda _: None)


@pytest.mark.parametrize(
    ("line", "pools"),
    [
        ("-p gpu", "gpu-a100 gpu-a100+t4 gpu-v100"),
        ("-p gpu --gres gpu:t4", "gpu-a100+t4"),
        ("-p gpu --gres gpu:a100:1", "gpu-a100"),
        ("-C t4", "gpu-a100+t4"),
        ("-p all", "all-cpu"),
        ("-p all -G 1", "all-a100"),
        ("-p debug", "batch"),
        ("-p debug -G 1", "gpu-v100"),
    ],
)
def test_a_sites_partitions_and_gpu_types_work_on_its_imported_fleet(imported, line, pools):
    assert sorted(pool.name for pool in pools_for(SBATCH.read(line.split())[0], imported)) == pools.split()


def test_cancelling_by_partition_reaches_no_other_partitions_jobs(imported):
    assert {pool.name for pool in pools_called(imported, "gpu")} == {"gpu-a100", "gpu-a100+t4", "gpu-v100"}
    assert pools_called(imported, "debug") == []


def test_a_host_with_several_types_of_gpu_has_each_as_a_feature(imported):
    (pool,) = pools_called(imported, "gpu-a100+t4")
    assert features_of(pool) == {"a100": ["gpu=a100+t4"], "t4": ["gpu=a100+t4"]}


@pytest.mark.parametrize(("line", "count"), [("-G 1 -c 9", 1), ("-G 1 -c 8", 0), ("-G 1 --exclusive", 0), ("-c 9", 0)])
def test_a_job_is_warned_that_it_takes_more_gpus_than_it_asked_for(line, count):
    options = SBATCH.read(line.split())[0]
    assert len(request.surprises(options, sizes_in(pools_for(options, POOLS), options)[0])) == count


@pytest.mark.parametrize(
    ("types", "occasions", "unmatched"),
    [
        ("fail,STAGE_OUT", ["FAIL"], []),
        ("ALL", ["START", "END", "FAIL", "INVALID_DEPEND", "REQUEUE"], []),
        ("BEGIN,TIME_LIMIT_90,array_tasks,FAILED", ["START", "TIME_LIMIT_90", "ARRAY_TASKS"], ["FAILED"]),
        ("NONE", [], []),
    ],
)
def test_mail_types_become_occasions(types, occasions, unmatched):
    assert mail.occasions({"mail-type": types}) == (occasions, unmatched)


def test_mail_goes_only_to_a_target_for_mail():
    chat, one, usual = (
        {"name": n, "kind": k, "default": n != "b"} for n, k in zip("abc", ("slack", "mail", "mail"), strict=True)
    )
    assert [*map(mail.targets_among, ([chat], [chat, one], [chat, one, usual]))] == [[], ["b"], ["c"]]


def test_nodes_that_could_share_a_host_are_kept_apart():
    assert asked("-N 2 -C ib --gres gpu:4").scheduling.placement == "AND(ib=true:notin,node,slurm-node)"
    assert asked("-N 2 --gres gpu:5").scheduling.placement is None


def test_a_deadline_is_for_the_end():
    assert asked("--deadline 15:00 -t 30").queueing_policy.valid_until_time == (NOW.timestamp() + 5400) * 1000
    with pytest.raises(SliceqError, match="--deadline"):
        asked("--deadline 15:00 -t 121")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now+90", "01-05 13:01:30"),
        ("now+2days", "01-07 13:00:00"),
        ("noon", "01-06 12:00:00"),
        ("4:30pm", "01-05 16:30:00"),
        ("tomorrow", "01-06 00:00:00"),
        ("2027-02-03", "02-03 00:00:00"),
        ("2027-02-03T04:05", "02-03 04:05:00"),
        ("02/03/27-04:05:06", "02-03 04:05:06"),
        ("0203", "02-03 00:00:00"),
    ],
)
def test_moments(text, expected):
    assert f"{times.moment(text, 'begin', NOW):%Y-%m-%d %H:%M:%S}" == f"2027-{expected}"


def test_a_name_with_a_percent_sign_stays_text_in_a_file_name():
    pattern = file_names.for_a_batch_job("%x-%A_%3a-%N", "50%j", "ada", is_array=True)
    assert fill_in(pattern, {"A": 12, "i": 4, "h": "h1"}) == "50%j-12_004-h1"


@pytest.mark.parametrize(
    ("hosts", "text"), [("h5", "h5"), ("h3 h1 h2", "h[3,1-2]"), ("r1h1 r1h2 r2h1 x", "r1h[1-2],r2h1,x")]
)
def test_a_node_list_keeps_rank_order_and_is_simple_to_read(hosts, text):
    assert (node_list(hosts.split()), hosts_in(text)) == (text, hosts.split())


@pytest.mark.parametrize("text", ["h[1-", "h[3-1]", "h[1-999999999999]", "a[1-9999]b[1-9999]"])
def test_a_bad_or_huge_node_list_is_refused(text):
    with pytest.raises(SliceqError, match="Invalid hostlist"):
        hosts_in(text)


@pytest.mark.parametrize(
    ("lines", "words"),
    [("#SBATCH -J 'x", "Unmatched"), ("#SBATCH -n1\n#SBATCH hetjob", "hetjob"), ("#PBS -l x", "#PBS")],
)
def test_directives_that_cannot_be_followed_are_refused(lines, words):
    with pytest.raises(SliceqError, match=words):
        scripts.directives(f"#!/bin/sh\n{lines}\ntrue\n")


@pytest.mark.parametrize(
    ("line", "tasks"), [("", [4, 4]), ("-n1", [1]), ("-N1", [4]), ("-n3", [2, 1]), ("--ntasks-per-node 1", [1, 1])]
)
def test_a_step_has_the_jobs_tasks_unless_it_says_otherwise(line, tasks):
    options = steps.with_inherited(SRUN.read(line.split())[0], {"SLURM_NTASKS": "8", "SLURM_NTASKS_PER_NODE": "4"})
    assert steps.step_of(options, ["h1", "h2"], 0).tasks == tasks


def job(**fields):
    name = "projects/p/locations/l/queuedResources/a"
    return RequestSummary(number=1, name=name, pool="gpu", tier="spot", chips=1, created=0, **fields)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"state": "PROVISIONING", "status": "STARTING"}, "RUNNING None"),
        (
            {"state": "ACCEPTED", "status": "QUEUED", "reason": "QUOTA", "cause": "OWNER_RUNNING"},
            "PENDING QOSMaxJobsPerUserLimit",
        ),
        ({"state": "ACCEPTED", "status": "QUEUED", "reason": "BEHIND", "cause": "SOMETHING_NEW"}, "PENDING Priority"),
        ({"state": "SUSPENDED", "reason": "RELEASED", "status": "OUT_OF_MEMORY"}, "OUT_OF_MEMORY OutOfMemory"),
        ({"state": "SUSPENDED", "reason": "RUN_TIME_OVER", "status": "TIMED_OUT"}, "TIMEOUT TimeLimit"),
        ({"state": "SUSPENDED", "reason": "HOST_LOST", "status": "HOST_LOST"}, "NODE_FAIL NodeDown"),
        ({"state": "FAILED", "reason": "EXPIRED", "status": "TIMED_OUT"}, "DEADLINE DeadLine"),
        ({"state": "SUSPENDED", "reason": "RELEASED", "status": "RELEASED"}, "COMPLETED None"),
        ({"state": "FAILED", "status": "FAILED", "cause": "DEPENDENCY"}, "CANCELLED DependencyNeverSatisfied"),
    ],
)
def test_states_and_reasons(fields, expected):
    assert f"{state_of(job(**fields))} {reason_of(job(**fields))}" == expected


def test_a_name_cannot_break_a_line_or_steer_a_terminal():
    line = Line(job(state="ACTIVE", status="RUNNING", slurm=SlurmJob(name="a\n\x1b[2Jé")), 0)
    assert [*columns.table(columns.by_letters("%j|%i", queue.FIELDS), [line], False)] == ["a??[2Jé|1"]


def named(text):
    return Line(
        job(state="ACTIVE", status="RUNNING", owner=text, workdir=text, slurm=SlurmJob(name=text, comment=text)), 0
    )


@pytest.mark.parametrize("delimiter", ["|", ",", ";", "||", "?", "\t", "\x1e"])
@pytest.mark.parametrize("text", ["a{}b", "{}", "a|", "a\nb\r\u2028"])
def test_free_text_shifts_no_column(delimiter, text):
    line, titles = named(text.format(delimiter)), ["JobName", "Comment", "User", "WorkDir", "State"]
    row = [accounting.FIELDS[title][1](line) for title in titles]
    options = {"parsable2": "", "noheader": "", "delimiter": delimiter}
    (of_sacct,) = accounting.table([accounting.Column(title, 1) for title in titles], [row], options)
    (of_squeue,) = columns.table(
        columns.by_letters(delimiter.join(["%j", "%k", "%u", "%Z", "%T"]), queue.FIELDS), [line], False
    )
    for printed in (of_sacct, of_squeue):
        assert printed.split(delimiter)[4:] == ["RUNNING"]


def test_only_what_would_be_misread_is_masked():
    line = named("a-b/c d,e JobState=FAILED lr=1")
    assert [*columns.table(columns.by_letters("%Z/%i-%j %t", queue.FIELDS), [line], False)] == [
        f"{line.name}/1-{line.name} R"
    ]
    shown = records.text_of(records.of_job(line), on_one_line=True)
    assert (shown.count("JobState="), "JobName=a-b/c d,e JobState?FAILED lr=1 " in shown) == (1, True)


def test_install_replaces_only_its_own_programs(tmp_path):
    install_in(tmp_path)
    install_in(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == [*COMMANDS]
    (tmp_path / "srun").write_text("Slurm's own")
    with pytest.raises(SliceqError, match="srun"):
        install_in(tmp_path)
    assert (tmp_path / "srun").read_text() == "Slurm's own"


@pytest.mark.parametrize("command", ["sbatch", "squeue", "sacct", "scancel"])
def test_an_installed_command_loads_no_slow_library(tmp_path, command):
    install_in(tmp_path)
    python = (tmp_path / command).read_text().split()[0].removeprefix("#!")
    result = subprocess.run([python, "-ISv", tmp_path / command, "--help"], capture_output=True, text=True)
    loaded = {line.split("'")[1] for line in result.stderr.splitlines() if line.startswith("import '")}
    assert result.stdout.startswith(f"Usage: {command}")
    assert loaded & {"sliceq.client", "pydantic", "click", "rich", "asyncio", "yaml"} == {"sliceq.client"}
