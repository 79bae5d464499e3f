"""A tensor that stays in its file gives what it gives in memory."""

import h5py
import numpy as np
import pytest
from support import WORLD, distance, low_rank, on_root, true_error, whole

import parcpd
from parcpd import InputError
from parcpd.cli import main
from parcpd.data.streamed import file_block, streamed_block
from parcpd.io import loading
from parcpd.io.block_reader import BlockReader
from parcpd.parallel import memory

equal = np.testing.assert_array_equal
SHAPE = (17, 13, 11)
ARRAY = low_rank(SHAPE, 3, noise=0.05)
DRAWN = np.random.default_rng(0).random(SHAPE)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    for name, size in ("TILE_ENTRIES", 400), ("RUN_ENTRIES", 30), ("DEPTH", 4):
        monkeypatch.setattr(file_block, name, size)


def stored(folder, array, kind="C"):
    def write():
        if kind == "chunked":
            with h5py.File(folder / "x", "w") as file:
                file.create_dataset("x", data=array, chunks=(3,) * array.ndim, compression="gzip")
        elif kind == "stack":
            (folder / "x").mkdir()
            for k, slab in enumerate(array):
                np.save(folder / f"x/{k}.npy", slab)
        else:
            with open(folder / "x", "wb") as file:
                np.save(file, np.array(array, order=kind))

    on_root(write)
    return folder / "x"


def assert_same_fit(path, rank, reading=None, **options):
    streamed, held = (
        parcpd.cp(parcpd.load(path, storage=storage, **reading or {}), rank, **options)
        for storage in ("streamed", "dense")
    )
    assert distance(streamed.model, held.model) < 1e-8
    assert streamed.rel_error == pytest.approx(held.rel_error, rel=1e-8)
    assert streamed.missing == held.missing
    return streamed


@pytest.mark.parametrize("share", [0.35, 0])
@pytest.mark.parametrize("kind", ["C", "F", "chunked", "stack"])
@pytest.mark.parametrize("shape", [(31, 23), SHAPE, (7, 5, 9, 6)])
def test_the_iterates_are_those_in_memory(folder, shape, kind, share, monkeypatch):
    monkeypatch.setattr(streamed_block, "PARTIAL_SHARE", share)
    array = low_rank(shape, 3, noise=0.05)
    options = {"method": "amdm" if share else "als", "tol": 0, "max_sweeps": 3}
    result = assert_same_fit(stored(folder, array, kind), 2, {"select": "1:,::2"}, **options)
    assert result.rel_error == pytest.approx(true_error(array[1:, ::2], result.model))


@pytest.mark.parametrize("kind", ["C", "F"])
@pytest.mark.parametrize(
    ("gaps", "options"),
    [
        (0.1, {}),
        (0.4, {"nonnegative": True}),
        (0.1, {"center": 0, "scale": 1, "init": "svd"}),
        (0, {"center": 2, "constraints": {0: "unimodal"}}),
        (0.1, {"mask": DRAWN < 0.7, "ridge": 0.01}),
    ],
)
def test_options_give_the_model_in_memory(folder, gaps, options, kind):
    path = stored(folder, np.where(gaps > DRAWN, np.nan, ARRAY), kind)
    assert_same_fit(path, 3, method="als", tol=0, max_sweeps=4, **options)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_auto_reads_the_file_a_few_times(folder, monkeypatch, eager_compression, gaps):
    monkeypatch.setattr(file_block, "TILE_ENTRIES", 20_000)
    array = low_rank((60, 55, 50), 3, noise=0.01)
    array[np.random.default_rng(0).random(array.shape) < gaps] = np.nan
    path, counts, read = stored(folder, array), [], BlockReader.read
    held = parcpd.cp(parcpd.load(path), 3)
    counting = lambda self, box, out: counts.append(out.size) or read(self, box, out)  # noqa: E731
    monkeypatch.setattr(BlockReader, "read", counting)
    result = parcpd.cp(parcpd.load(path, storage="streamed"), 3)
    assert result.rel_error == pytest.approx(held.rel_error, rel=1e-3)
    residual = np.nansum((array - result.model.to_array()) ** 2) / np.nansum(array**2)
    assert result.rel_error == pytest.approx(residual**0.5, rel=1e-8)
    assert WORLD.allreduce(sum(counts)) <= (40 if gaps else 9) * array.size


def test_a_stopped_fit_resumes(folder):
    X = parcpd.load(stored(folder, ARRAY), storage="streamed")
    options = {"method": "als", "tol": 0, "checkpoint": folder / "c"}
    parcpd.cp(X, 3, max_sweeps=2, **options)
    resumed = parcpd.cp(parcpd.load(folder / "x"), 3, max_sweeps=5, **options)
    assert distance(resumed.model, parcpd.cp(X, 3, method="als", tol=0, max_sweeps=5).model) < 1e-9


def test_what_does_not_fit_is_streamed_with_a_note(folder, monkeypatch, recwarn):
    path = stored(folder, ARRAY)
    monkeypatch.setattr(loading, "WORTH_STREAMING", 0)
    assert parcpd.load(path).storage == "dense"
    monkeypatch.setenv("PARCPD_MAX_MEMORY", "140MB")
    assert parcpd.load(path).storage == "streamed"
    assert WORLD.bcast("streamed from its file" in str([note.message for note in recwarn]))


@pytest.mark.parametrize(("text", "size"), [("2GB", 2e9), ("1.5 GiB", 1.5 * 2**30), ("400m", 4e8)])
def test_the_limit_is_a_size(monkeypatch, text, size):
    monkeypatch.setenv("PARCPD_MAX_MEMORY", text)
    assert memory.memory_for_one_process() == size


@pytest.mark.parametrize("name", ["y.npy", "y.mat", "y.zarr"])
def test_the_commands(folder, name):
    path, streaming = str(stored(folder, ARRAY, "F")), ["--storage", "streamed", "-q"]
    assert main(["convert", path, str(folder / name), *streaming]) == 0
    equal(whole(parcpd.load(folder / name)), ARRAY)
    assert main(["fit", path, "-r", "3", "--max-memory", "lots", "-o", f"{folder}/m.npz"]) == 2
    assert main(["fit", path, "-r", "3", "--max-memory", "1MB", "-o", f"{folder}/m.npz"]) == 2


def test_other_calls_work_or_say_why_not(folder):
    path = stored(folder, ARRAY)
    X, held = parcpd.load(path, storage="streamed"), parcpd.load(path)
    model = parcpd.cp(held, 3).model
    equal(whole(X), ARRAY)
    np.testing.assert_allclose(parcpd.mttkrp(X, model, 1), parcpd.mttkrp(held, model, 1))
    assert str(parcpd.diagnose(model, X)) == str(parcpd.diagnose(model, held))
    for call in (
        lambda: parcpd.cp(X, 2, loss="huber"),
        lambda: parcpd.scan_ranks(X, [1, 2]),
        lambda: parcpd.bootstrap(X, model),
        lambda: parcpd.split_half(X, 2),
        lambda: X.without({0: [1]}),
    ):
        with pytest.raises(InputError, match="streamed from its file"):
            call()


def test_a_file_that_has_changed_is_refused(folder):
    X = parcpd.load(stored(folder, ARRAY), storage="streamed")
    stored(folder, 3 * ARRAY[1:])
    with pytest.raises(InputError, match="has changed since it was loaded"):
        parcpd.cp(X, 2)


def test_a_mask_is_streamed_with_its_tensor(folder):
    on_root(lambda: np.save(folder / "mask.npy", DRAWN < 0.9))
    options = {"mask": folder / "mask.npy", "method": "als", "max_sweeps": 3}
    assert assert_same_fit(stored(folder, ARRAY), 3, **options).missing == (DRAWN >= 0.9).sum()


@pytest.mark.skipif(WORLD.size == 1, reason="needs a process that acts alone")
def test_one_process_that_asks_for_an_array_is_refused_at_once(folder):
    X = parcpd.load(stored(folder, ARRAY), storage="streamed")
    if WORLD.rank == 0:
        with pytest.raises(InputError, match="cannot become an array"):
            np.asarray(X)
