import pytest

from tests.support.slurm import agents_pool, lab

TASKS = 1024


@pytest.mark.slow
def test_srun_runs_a_thousand_tasks_on_one_host_at_once(system, tmp_path):
    with lab(system, tmp_path, cpu=agents_pool(["127.0.0.2"], 8, chip="cpu")) as shell:
        task = f"echo >> begun; [ $(wc -l < begun) -lt {TASKS} ] || touch all; flock -s gate echo $SLURM_PROCID"
        gate = "flock gate sh -c 'touch shut; until [ -e all ]; do sleep 0.2; done' & await test -e shut"
        script = f"{gate}\nsrun --overcommit -N1 -n{TASKS} sh -c '{task}'"
        assert sorted(map(int, shell.output(script, timeout=300).split())) == [*range(TASKS)]
