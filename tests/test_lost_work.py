"""A signal, a full disk or a memory limit loses neither a finished model nor the present fit."""

import errno
import json
import os
import resource
import signal
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import WORLD, low_rank, run_python, spread

import parcpd
from parcpd import CPModel, InputError
from parcpd.base import files
from parcpd.base.partition import windows
from parcpd.cli import common, main
from parcpd.io.registry import TENSOR_SUFFIXES
from parcpd.parallel import memory, shared_file

serial = pytest.mark.serial
linux = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
ARRAY = low_rank((9, 8, 7), 3, noise=0.1, collinearity=0.8)


@contextmanager
def limited(kind, size):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    """Runs `parcpd fit` in this process, with a working, a temporary and a home folder."""
    for name in "work", "work/out", "temporary", "home":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    np.save("x.npy", ARRAY)

    def run(arguments, stop=False):
        def describe(tensor):  # called between loading and fitting
            if stop:
                signal.raise_signal(signal.SIGTERM)
            return ""

        monkeypatch.setattr(common, "describe", describe)
        before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            code = main(f"fit x.npy -r 2 --method als --tol 0 --max-sweeps 9 {arguments}".split())
        finally:
            signal.signal(signal.SIGTERM, before)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, outcome=json.loads(out or "{}"), err=err)

    return run


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir() if path.is_file())


def fill_disk(monkeypatch, *folders):
    """Empty files can still be made in these folders, as on a real full disk."""
    publish, full = files.publish, [Path(folder).resolve() for folder in folders]

    def refusing(temporary, path):
        with files.explained("write", path):
            if temporary.parent in full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        publish(temporary, path)

    monkeypatch.setattr(files, "publish", refusing)


@serial
@pytest.mark.parametrize("name", ["m.npz", "m.mat", "m.csv", "m.tns"])
def test_a_stopped_fit_goes_beside_a_finished_model(fit, name):
    fit(f"-o {name}")
    finished = Path(name).read_bytes()
    partial = "m.partial.npz" if name == "m.npz" else f"{name}.partial.npz"
    for _ in range(2):
        done = fit(f"-o {name} --seed 1 --json -q", stop=True)
        assert (done.code, done.outcome["output"]) == (75, partial)
        assert partial in done.err
        assert Path(name).read_bytes() == finished
    assert parcpd.load_model(partial).metadata["interrupted"]
    assert fit(f"-o {name} --seed 1").code == 0
    assert Path(name).read_bytes() != finished
    assert names() == [name, "x.npy"]


@serial
def test_a_stopped_fit_replaces_a_stopped_one(fit):
    for seed in 0, 1:
        assert fit(f"-o m.npz --seed {seed}", stop=True).code == 75
        assert parcpd.load_model("m.npz").metadata["options"]["seed"] == seed
    assert names() == ["m.npz", "x.npy"]


@serial
@pytest.mark.parametrize("start_was_stopped", [False, True])
def test_refining_in_place_resumes(fit, start_was_stopped):
    fit("-o m.npz", stop=start_was_stopped)
    expected = parcpd.cp(
        ARRAY, 2, method="als", tol=0, max_sweeps=9, init=parcpd.load_model("m.npz")
    )
    refine = "--init m.npz -o m.npz --checkpoint c --json"
    assert fit(refine, stop=True).code == 75
    done = fit(refine)
    assert (done.code, done.outcome["rel_error"]) == (0, pytest.approx(expected.rel_error))
    assert names() == ["c", "m.npz", "x.npy"]


@serial
@pytest.mark.parametrize("is_the_start", [False, True])
def test_only_its_own_partial_model_is_replaced_or_removed(fit, is_the_start):
    fit("-o m.npz")
    fit("-o m.npz" if is_the_start else "-o m.partial.npz", stop=True)
    other = Path("m.partial.npz").read_bytes()
    line = "-o m.npz --json --init " + ("m.partial.npz" if is_the_start else "random")
    assert fit(line, stop=True).outcome["output"] == "m.partial-2.npz"
    fit(line)
    assert names() == ["m.npz", "m.partial.npz", "x.npy"]
    assert Path("m.partial.npz").read_bytes() == other


@serial
@pytest.mark.parametrize("full", [1, 2, 3])
def test_a_model_that_has_no_room_is_saved_elsewhere(fit, monkeypatch, full):
    folders = ["out", ".", "../temporary", "../home"]
    fill_disk(monkeypatch, *folders[:full])
    done = fit("-o out/m.csv --json -q")
    path = Path(done.outcome["output"])
    assert done.code == 74
    assert path.parent.samefile(folders[full])
    assert str(path) in done.err
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert parcpd.load_model(path).metadata["rel_error"] == done.outcome["rel_error"]
    assert [name for folder in folders[:full] for name in names(folder)] in ([], ["x.npy"])


@serial
def test_with_no_room_anywhere_the_result_is_printed(fit, monkeypatch):
    fill_disk(monkeypatch, ".", "../temporary", "../home")
    done = fit("--json -q")
    assert (done.code, done.outcome["output"], done.outcome["sweeps"]) == (73, None, 9)
    assert "cannot write x-rank2.npz" in done.err
    assert "relative error" in done.err
    assert names() + names("../temporary") + names("../home") == ["x.npy"]
    assert fit("", stop=True).code == 73
    assert fit("--checkpoint out/c", stop=True).code == 75  # the work is in the checkpoint


@serial
@pytest.mark.parametrize(
    ("failing", "number"),
    [(stat.S_ISDIR, errno.EINVAL), (stat.S_ISDIR, errno.EIO), (stat.S_ISREG, errno.ENOTSUP)],
)
def test_a_file_system_without_fsync(fit, monkeypatch, failing, number):
    def fsync(descriptor):
        if failing(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    assert fit("").code == 0
    assert parcpd.load_model("x-rank2.npz").rank == 2


@pytest.mark.parametrize(
    ("interrupted", "failed", "code"), [(True, False, 75), (True, True, 74), (False, True, 0)]
)
def test_75_means_that_running_again_goes_on(interrupted, failed, code):
    outcome = SimpleNamespace(interrupted=interrupted, checkpoint_failed=failed)
    assert common.exit_code(outcome) == code


@serial
@linux
def test_a_log_that_cannot_be_written_changes_no_exit_code():
    program = """
import os
from parcpd.base import console
closed, pipe = os.pipe()
os.close(closed)
os.dup2(pipe, 1)
log = os.dup(2)
os.dup2(os.open("/dev/full", os.O_WRONLY), 2)
console.say("lost")
assert not console.show("lost")
os.dup2(log, 2)
console.say("kept")
"""
    done = run_python("-c", program, env={"PYTHONUNBUFFERED": ""})
    assert (done.returncode, done.stderr) == (0, "kept\n")


@pytest.mark.parametrize("suffix", TENSOR_SUFFIXES)
def test_a_tensor_that_has_no_room_leaves_the_old_file(folder, suffix):
    path = folder / f"x{suffix}"
    parcpd.save(path, spread(ARRAY))
    before = sorted(folder.rglob("*"))
    large = spread(np.random.default_rng(0).random((20, 30, 40)), grid=(1, 1, WORLD.size))
    with (
        pytest.raises(InputError, match=rf"^cannot write \S+x{suffix}: File too large$"),
        limited(resource.RLIMIT_FSIZE, 5000),
    ):
        parcpd.save(path, large)
    WORLD.Barrier()
    assert sorted(folder.rglob("*")) == before
    assert parcpd.load(path).shape == ARRAY.shape


def test_a_file_system_that_cannot_claim_room(folder, monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    parcpd.save(folder / "x.npy", spread(ARRAY))
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(total=10**9, free=100))
    with pytest.raises(InputError, match="No space left"):
        parcpd.save(folder / "x.npy", spread(2 * ARRAY))
    np.testing.assert_array_equal(np.load(folder / "x.npy"), ARRAY)


def test_processes_with_unequal_numbers_of_windows_write_together(folder, monkeypatch):
    monkeypatch.setattr(shared_file, "windows", lambda shape: windows(shape, 20))
    for array in ARRAY, ARRAY[:1]:  # the second leaves processes with nothing to write
        parcpd.save(folder / "x.npy", spread(array[:7], grid=(WORLD.size, 1, 1)))
        np.testing.assert_array_equal(np.load(folder / "x.npy"), array[:7])


@serial
@linux
def test_a_limit_on_address_space_is_a_limit_on_memory(folder):
    np.lib.format.open_memmap(folder / "x.npy", "w+", float, (4000, 250, 250))[1, 2, 3] = 7
    parcpd.load(folder / "x.npy", select="0:2")  # starts MPI, and loads the libraries
    mapped = int(memory.OWN_PAGES.read_text().split()[0]) * resource.getpagesize()
    with limited(resource.RLIMIT_AS, mapped + 300_000_000):
        with pytest.raises(InputError, match=r"needs 2.\d+ GB of memory"):
            parcpd.load(folder / "x.npy", storage="dense")
        with pytest.warns(parcpd.FitWarning, match="streamed"):
            assert parcpd.load(folder / "x.npy").summary.norm == 7
        assert parcpd.load(folder / "x.npy", select="0:2").block[1, 2, 3] == 7
        with pytest.raises(InputError, match="of memory"):
            CPModel(None, [np.ones((1000, 1))] * 3).to_array()


@serial
@pytest.mark.parametrize(
    "error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")], ids=repr
)
def test_a_lack_of_memory_is_not_called_damage(folder, monkeypatch, error):
    def failing(*arguments, **options):
        raise error

    np.save(folder / "x.npy", ARRAY)
    CPModel(None, [np.eye(2)] * 3).save(folder / "m.npz")
    monkeypatch.setattr("mmap.mmap", failing)
    monkeypatch.setattr(np.lib.npyio, "NpzFile", failing)
    for read, name in (parcpd.load, "x.npy"), (parcpd.load_model, "m.npz"):
        with pytest.raises(InputError, match="memory") as refusal:
            read(folder / name)
        assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "size"), [("4G", 4 << 30), ("100", 100 << 20), ("2048k", 2 << 20), ("all", 8 << 30)]
)
def test_slurms_sizes_may_have_units(monkeypatch, text, size):
    monkeypatch.setattr(memory, "memory_limits", list)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 1 << 10, "SC_PHYS_PAGES": 8 << 20}.get)
    monkeypatch.delenv("SLURM_MEM_PER_CPU", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", text)
    assert memory.node_memory.__wrapped__() == size
