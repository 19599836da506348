"""Programs that drive Slurm, unchanged and from their own packages."""

import json
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def run(gpus, clients, tmp_path):
    def run_(script):
        ours, _, rest = gpus.variables["PATH"].partition(":")
        return gpus.run(script, tmp_path, PATH=f"{ours}:{clients}:{rest}", PROGRAMS=str(PROGRAMS), PYTHONPATH="")

    return run_


def answer(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_submitit_runs_a_function_an_array_and_tasks_on_two_hosts(run):
    assert answer(run("python $PROGRAMS/with_submitit.py plain")) == {
        "sum": 12,
        "squares": [0, 1, 4],
        "tasks": [[rank, rank % 2, rank // 2, 4, ["127.0.0.2", "127.0.0.3"]] for rank in range(4)],
        "states": ["COMPLETED"],
    }


def test_submitit_saves_a_preempted_job_and_resumes_it_under_the_same_id(run):
    assert answer(run("python $PROGRAMS/with_submitit.py preempted")) == {"saved": 1, "restarts": "1", "same": True}


def test_dask_scales_up_computes_and_scales_down(run):
    assert answer(run("python $PROGRAMS/with_dask.py")) == {"running": 2, "total": 285, "left": 0}


@pytest.mark.slow
def test_snakemake_runs_a_graph_and_reports_its_failing_rule(run, tmp_path):
    result = run(
        "snakemake -s $PROGRAMS/Snakefile --executor slurm --jobs 4 --keep-going --latency-wait 5 "
        "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1 2>&1"
    )
    assert result.returncode == 1, result.stdout
    assert (tmp_path / "joined").read_text().split() == ["cpu", "a100"], result.stdout
    assert "Error in rule broken" in result.stdout
    assert "SLURM status is: 'FAILED'" in result.stdout
    assert "3 of 5 steps" in result.stdout


@pytest.mark.slow
def test_lightning_and_jax_read_their_rank_size_and_coordinator(run, tmp_path):
    result = run(
        "sbatch --parsable -W -N2 --ntasks-per-node=2 --gres=gpu:2 -o log --wrap "
        "'srun python $PROGRAMS/detect.py' || cat log"
    )
    number = answer(result)
    found = [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(4)]
    assert found == [
        {
            "lightning": [rank, rank % 2, rank // 2, 4, "127.0.0.2", 15000 + number % 10000],
            "jax": [f"127.0.0.2:{61440 + number % 4096}", 4, rank, [rank % 2]],
            "gpus": 2,
        }
        for rank in range(4)
    ]
