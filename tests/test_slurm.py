"""The job scripts, submitted as they are to the Slurm of slurm/local.sh: `make test-slurm`."""

import json
import os
import re
import subprocess
import time

import numpy as np
import pytest
from support import PATH, ROOT, assert_refused, distance, low_rank

import parcpd

pytestmark = [
    pytest.mark.serial,
    # Never a site's own Slurm.
    pytest.mark.skipif("PARCPD_LOCAL_SLURM" not in os.environ, reason="needs slurm/local.sh"),
]

ARRAY = low_rank((12, 11, 10), 3, noise=0.05, collinearity=0.9)
ALS = "x.npy --rank 3 --method als --tol 0 --grid 2,1,1 --json -o m.npz --checkpoint c"
SWEEPS = 20_000  # seconds of work, so that both signals come before the end
ENDLESS = f"{ALS} --max-sweeps 1000000000"
ENVIRONMENT = os.environ | {
    "PATH": PATH,
    "PARCPD_SLURM": str(ROOT / "slurm"),
    # Whichever transport MPICH takes, it stays on this machine.
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}


def slurm(line, **options):
    done = subprocess.run(line.split(), capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition, describe):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.1)


class Job:
    """With one process on each of the two nodes, unless `sbatch` says otherwise."""

    def __init__(self, folder, script, arguments, sbatch="", **settings):
        np.save(folder / "x.npy", ARRAY)
        self.folder = folder
        script = ROOT / f"slurm/{script}.sbatch"
        self.id = slurm(
            f"sbatch --parsable --nodes=2 --ntasks-per-node=1 {sbatch} {script} {arguments}",
            cwd=folder,
            env=ENVIRONMENT | settings,
        ).strip()

    @property
    def log(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("slurm-*.out")))

    @property
    def outcomes(self):
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]

    def field(self, name):
        """Its values over the job's array tasks."""
        return set(re.findall(rf"\b{name}=(\S+)", slurm(f"scontrol show job {self.id}")))

    def wait(self, condition):
        wait_until(condition, lambda: f"{self.field('JobState')}\n{self.log}")

    def wait_for_fit(self, launches=1):
        self.wait(lambda: self.log.count("x.npy: ") >= launches)

    def wait_for_requeue(self):
        self.wait(lambda: "PENDING" in self.field("JobState"))

    def assert_ends(self, state, restarts=0):
        self.wait(lambda: not self.field("JobState") & {"PENDING", "RUNNING", "COMPLETING"})
        assert self.field("JobState") == {state}, self.log
        assert max(self.field("Restarts")) == str(restarts), self.log


@pytest.fixture(autouse=True)
def no_jobs_left(folder):
    yield
    slurm("scancel --user=root")
    wait_until(lambda: not slurm("squeue --noheader"), lambda: slurm("squeue"))


def test_a_fit_on_two_nodes(folder):
    job = Job(folder, "fit", f"{ALS} --max-sweeps 30")
    job.assert_ends("COMPLETED")
    assert (job.field("NumNodes"), job.outcomes[0]["processes"]) == ({"2"}, 2)
    expected = parcpd.cp(ARRAY, 3, method="als", tol=0, max_sweeps=30)
    assert distance(parcpd.load_model(folder / "m.npz"), expected.model) < 1e-9


def test_mpi_starts_on_two_nodes_whatever_is_on_the_heap(folder):
    (folder / "program.py").write_text(
        "from parcpd import synthetic\n"
        "litter = [b'x' * size for size in [*range(500, 3000)] * 8]\n"
        "del litter[::2]\n"
        "print(synthetic((4, 4, 4), 1, grid=(2, 1, 1))[0].shape)\n"
    )
    line = "srun --mpi=pmi2 --nodes=2 --ntasks=2 python program.py"
    assert slurm(line, cwd=folder, env=ENVIRONMENT) == "(4, 4, 4)\n" * 2


def test_a_job_finishes_across_a_signal_and_a_requeue(folder):
    job = Job(folder, "requeue", f"{ALS} --max-sweeps {SWEEPS}")
    for launch, stop in enumerate(("scancel --signal=USR1", "scontrol requeue"), 1):
        job.wait_for_fit(launch)
        slurm(f"{stop} {job.id}")
        job.wait_for_requeue()
        so_far = parcpd.load_model(folder / "m.npz").metadata["history"]
        # This skips a wait of two minutes. A node refuses a job in the second that it killed it.
        slurm(f"scontrol update jobid={job.id} StartTime=now+2")
    job.assert_ends("COMPLETED", restarts=2)
    first, second, last = job.outcomes
    assert "USR1" in first["stop_reason"] and "TERM" in second["stop_reason"]
    assert 0 < first["sweeps"] < second["sweeps"] < last["sweeps"] == SWEEPS
    model = parcpd.load_model(folder / "m.npz")
    assert model.metadata["history"][: len(so_far)] == so_far  # times and all: not repeated
    expected = parcpd.cp(ARRAY, 3, method="als", tol=0, max_sweeps=SWEEPS)
    assert distance(model, expected.model) < 1e-6


def test_a_preempted_job_saves_its_work_and_goes_back_into_the_queue(folder):
    job = Job(folder, "requeue", ENDLESS)
    job.wait_for_fit()
    slurm("srun --partition=urgent --nodes=2 --exclusive true")
    job.wait_for_requeue()
    assert "PREEMPTION" in job.log
    assert job.outcomes[0]["interrupted"] and (folder / "c").exists()


def test_a_cancelled_job_saves_its_work_and_stays_cancelled(folder):
    job = Job(folder, "requeue", ENDLESS)
    job.wait_for_fit()
    slurm(f"scancel {job.id}")
    job.assert_ends("CANCELLED")
    assert job.outcomes[0]["interrupted"] and (folder / "c").exists()


def test_a_failure_is_not_requeued(folder):
    job = Job(folder, "requeue", "absent.npy --rank 3")
    job.assert_ends("FAILED")
    assert job.field("ExitCode") == {"2:0"}
    assert job.log.count("parcpd: error:") == 1


def test_restarts_are_limited(folder):
    job = Job(folder, "requeue", ENDLESS, PARCPD_MAX_RESTARTS="0")
    job.wait_for_fit()
    slurm(f"scancel --signal=USR1 {job.id}")
    job.assert_ends("FAILED")
    assert job.field("ExitCode") == {"75:0"}
    assert "is not requeued" in job.log


def test_an_array_over_ranks(folder):
    job = Job(folder, "ranks", "x.npy --method als --max-sweeps 20", "--array=2,3 --nodes=1")
    job.assert_ends("COMPLETED")
    for rank in 2, 3:
        expected = parcpd.cp(ARRAY, rank, method="als", max_sweeps=20)
        assert distance(parcpd.load_model(folder / f"model-rank{rank}.npz"), expected.model) < 1e-9


def test_an_arrays_last_task_requeues_only_itself(folder):
    endless = "x.npy --method als --tol 0 --max-sweeps 1000000000"
    job = Job(folder, "ranks", endless, "--array=2,3 --nodes=1")
    job.wait_for_fit(2)
    slurm(f"scancel --signal=USR1 {job.id}_3")
    job.wait_for_requeue()
    assert (job.field("JobState"), job.field("Restarts")) == ({"PENDING", "RUNNING"}, {"0", "1"})


@pytest.mark.parametrize(("script", "last"), [("strong", "20x20x20"), ("weak", "25x25x25")])
def test_scaling_ends_with_a_table(folder, script, last):
    job = Job(folder, f"{script}-scaling", "--shape 20,20,20 --rank 4 --cycles 2")
    job.assert_ends("COMPLETED")
    header, one, two = (line.split() for line in job.log.splitlines()[-3:])
    assert (header[0], one[:2], two[:2]) == ("processes", ["1", "20x20x20"], ["2", last])
    work = (int(last[:2]) / 20) ** 3
    efficiency = 100 * float(one[3]) * work / (2 * float(two[3]))
    assert float(two[-1].rstrip("%")) == pytest.approx(efficiency, rel=0.01, abs=1)


def test_plain_srun_is_explained(folder):
    line = ["srun", "--ntasks=3", "parcpd", "fit", ROOT / "examples/water.npy", "--rank=2"]
    options = {"cwd": folder, "env": ENVIRONMENT, "timeout": 60}
    assert_refused(subprocess.run(line, capture_output=True, text=True, **options), "--mpi=pmi2")
