import json

import numpy as np
import pytest
from support import WORLD, assert_refused, low_rank, run_cli, spread

import parcpd
from parcpd.parallel import control_groups, memory


def test_the_plan_has_the_grid_of_a_real_run():
    tensor = parcpd.from_function(
        (50, 700, 9), lambda box: np.ones([s.stop - s.start for s in box])
    )
    plan = parcpd.plan(tensor.shape, 4, WORLD.size)
    assert plan.grid == tensor.grid
    assert plan.block == WORLD.bcast(tensor.block.shape)


def test_words_follow_the_formula():
    plan = parcpd.plan((4000, 4000, 4000), 10, 64)
    assert plan.grid == (4, 4, 4)
    assert plan.words == pytest.approx(3 * 2 * (1000 * 10 * 15 / 16 + 10**2 * 3 / 4), 0.01)
    assert 8e9 < plan.memory_bytes < 1.15 * 8e9 + 250e6
    assert parcpd.plan((4000, 4000, 4000), 10, 1).words == 0


def test_a_job_too_large_is_told_how_many_processes_would_do(monkeypatch):
    monkeypatch.setattr(memory, "memory_per_process", lambda group: 10**9)
    with pytest.raises(parcpd.InputError, match="processes with that much each") as refusal:
        parcpd.synthetic((2000, 2000, 2000), 5)
    count = int(str(refusal.value).split("; ")[1].split()[0])
    assert parcpd.plan((2000, 2000, 2000), 5, count).memory_bytes < 1e9
    assert parcpd.plan((2000, 2000, 2000), 5, count // 2).memory_bytes > 1e9
    with pytest.raises(parcpd.InputError, match="would not help"):
        parcpd.cp(spread(low_rank((5, 4, 3), 2)), 10**4)


@pytest.mark.serial
@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_control_group_limits_count(folder, monkeypatch, line, file):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text("123456789\n")
    (folder / "own").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(control_groups, "CGROUPS", folder)
    monkeypatch.setattr(control_groups, "OWN_CGROUPS", folder / "own")
    assert memory.node_memory.__wrapped__() == 123456789


@pytest.mark.serial
def test_slurm_limits_count(folder):
    arguments = "generate x.npy --shape 500,500,500 -r 2".split()
    done = run_cli(*arguments, cwd=folder, env={"SLURM_MEM_PER_NODE": "500"})
    assert_refused(done, "524 MB", "5 processes")


@pytest.mark.serial
def test_plan_and_profile_from_the_command_line(folder):
    done = run_cli(*"plan --shape 10000,100,100 --rank 20 --processes 64 --json".split())
    assert json.loads(done.stdout)["grid"] == [64, 1, 1]
    np.save(folder / "x.npy", low_rank((30, 20, 10), 3))
    done = run_cli(*"fit x.npy -r 3 --grid 2,1,1 --profile --json".split(), cwd=folder, processes=2)
    profile = json.loads(done.stdout)["profile"]
    for kind in "contraction", "solves", "communication", "I/O":
        assert 0 < profile[kind]["min"] <= profile[kind]["mean"] <= profile[kind]["max"]
        assert done.stderr.count(f"\n{kind} ") == 1
