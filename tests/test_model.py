import json

import numpy as np
import pytest
import pyttb
import tensorly
from support import WORLD, full, gaussian_factors, low_rank, run_python, spread

import parcpd
from parcpd import InputError
from parcpd.io.registry import TENSOR_SUFFIXES
from parcpd.model.model_file import EXPORTS, NOT_FOR_MODELS


def test_saving_from_every_process_at_once(folder):
    result = parcpd.cp(spread(low_rank((5, 4, 3), 2)), 2, max_sweeps=3)
    result.model.save(folder / "model.npz")
    WORLD.Barrier()
    assert [path.name for path in folder.iterdir()] == ["model.npz"]
    with np.load(folder / "model.npz") as npz:
        assert set(npz) == {"weights", "format_version", "metadata"} | {
            f"factor_{k}" for k in range(3)
        }
        metadata = json.loads(str(npz["metadata"]))
    assert metadata["rel_error"] == result.rel_error
    assert len(metadata["history"]) == metadata["options"]["max_sweeps"] == 3
    loaded = parcpd.load_model(folder / "model.npz")
    np.testing.assert_array_equal(loaded.to_array(), result.model.to_array())
    assert loaded.metadata == result.model.metadata


@pytest.mark.serial
def test_models_of_other_libraries_are_accepted():
    weights, factors = np.array([2.0, 3]), gaussian_factors((5, 4, 3), 2)
    for model in tensorly.cp_tensor.CPTensor((weights, factors)), pyttb.ktensor(factors, weights):
        np.testing.assert_allclose(parcpd.reconstruct(model).gather(), full(factors, weights))
    ours = parcpd.CPModel(weights, factors)
    np.testing.assert_allclose(ours.to_pyttb().full().data, full(factors, weights))
    np.testing.assert_allclose(tensorly.cp_to_tensor(ours), full(factors, weights))


@pytest.mark.serial
def test_a_failed_save_keeps_the_old_file(folder, monkeypatch):
    model = parcpd.CPModel(None, gaussian_factors((5, 4), 2))
    (folder / "m.npz").write_text("old")

    def disk_full(*arguments, **arrays):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(InputError, match="No space"):
        model.save(folder / "m.npz")
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


@pytest.mark.serial
def test_damaged_and_newer_model_files_are_refused(folder):
    path = folder / "m.npz"
    parcpd.CPModel(None, gaussian_factors((5, 4), 2)).save(path)
    saved, arrays = path.read_bytes(), dict(np.load(path))
    for keep in 0, 100, len(saved) - 10:
        path.write_bytes(saved[:keep])
        with pytest.raises(InputError, match=r"m\.npz"):
            parcpd.load_model(path)
    np.savez(path, **arrays | {"format_version": 99})
    with pytest.raises(InputError, match="upgrade"):
        parcpd.load_model(path)


def test_no_model_file_takes_a_tensor_formats_name():
    assert set(TENSOR_SUFFIXES) <= {*EXPORTS, *NOT_FOR_MODELS}


@pytest.mark.parametrize("path", [3, None, b"m.npz", "", "a\0.npz"])
def test_what_is_no_file_name_is_refused(path):
    model = parcpd.CPModel(None, gaussian_factors((5, 4), 2))
    for call in model.save, parcpd.load_model, parcpd.load, lambda p: parcpd.save(p, np.eye(2)):
        with pytest.raises(InputError, match="expected the name of a file"):
            call(path)


@pytest.mark.parametrize(
    "bad", [{"axes": 3}, {"axes": "ab"}, {"axes": [parcpd.Axis()]}, {"metadata": "x"}]
)
def test_bad_axes_and_metadata_are_refused(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        parcpd.CPModel(None, gaussian_factors((5, 4), 2), **bad)


@pytest.mark.serial
def test_a_model_needs_no_mpi(folder):
    program = """
import sys, numpy as np, parcpd
from parcpd.kernels.dense import passes
model = parcpd.CPModel(None, [np.ones((30, 2))] * 3)
model.save("m.npz")
for passes.COMPILE_FROM_ENTRIES in 10**9, 0:
    assert (model.to_array() == 2).all()
assert not {"mpi4py", "parcpd.io", "parcpd.api"} & set(sys.modules)
"""
    done = run_python("-c", program, cwd=folder)
    assert done.returncode == 0, done.stderr
