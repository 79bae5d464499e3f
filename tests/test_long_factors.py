"""Factors that no process holds whole give the results of those that all do."""

import numpy as np
import pytest
from support import WORLD, distance, low_rank, on_root, spread

import parcpd
from parcpd import InputError
from parcpd.cli import main
from parcpd.model.normal_form import TIE, peak_signs
from parcpd.parallel import long_rows
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import group_of

ARRAY = low_rank((301, 9, 8), 3, noise=0.02)
GAPPY = np.where(np.random.default_rng(0).random(ARRAY.shape) < 0.1, np.nan, ARRAY)
GRID = (WORLD.size, 1, 1)


@pytest.fixture(autouse=True)
def short_is_long(monkeypatch):
    monkeypatch.setattr(long_rows, "LONG_ROWS", 40)
    monkeypatch.setattr(long_rows, "PIECE_NUMBERS", 100)


@pytest.fixture
def never_whole(monkeypatch):
    all_rows = Grid.all_rows

    def guarded(self, mode, rows):
        assert self.group.size == 1 or self.shape[mode] < 300 or rows.ndim == 1
        return all_rows(self, mode, rows)

    monkeypatch.setattr(Grid, "all_rows", guarded)
    monkeypatch.setattr("parcpd.search.screen.STARTS_BYTES", 0)
    monkeypatch.setattr("parcpd.search.compress.STARTS_BYTES", 0)


@pytest.mark.parametrize("array", [ARRAY, GAPPY], ids=["complete", "gaps"])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "als", "n_starts": 3, "nonnegative": [0], "max_sweeps": 6},
        {"method": "opt", "max_sweeps": 5},
        {"n_starts": 2},
    ],
)
def test_from_start_to_file(folder, never_whole, eager_compression, array, options):
    expected = parcpd.cp(array, 3, **options)
    X, options = spread(array, grid=GRID), options | {"checkpoint": folder / "c", "gather": False}
    parcpd.cp(X, 3, **options, callback=lambda sweep: True)
    result = parcpd.cp(X, 3, **options)
    assert result.rel_error == pytest.approx(expected.rel_error, rel=1e-6)
    assert result.model.slices == X.slices
    for own, factor, span in zip(
        result.model.factors, expected.model.factors, X.slices, strict=True
    ):
        np.testing.assert_allclose(own, factor[span], atol=1e-4)
    for name in "m.npz", "m.csv", "m.tns", "m.mat":
        result.model.save(folder / name)
        saved = parcpd.load_model(folder / name)
        np.testing.assert_array_equal(saved.factors[0][X.slices[0]], result.model.factors[0])


def test_a_checkpoint_moves_between_grids(folder):
    options = {"method": "opt", "tol": 0, "checkpoint": folder / "c"}
    parcpd.cp(spread(ARRAY, grid=GRID), 3, max_sweeps=3, **options)
    resumed = parcpd.cp(spread(ARRAY, grid=GRID[::-1]), 3, max_sweeps=6, **options)
    expected = parcpd.cp(ARRAY, 3, method="opt", tol=0, max_sweeps=6)
    assert distance(resumed.model, expected.model) < 1e-8


def test_one_long_mode_is_compressed(eager_compression):
    array = low_rank((400, 5, 4), 3, noise=0.02)
    result = parcpd.cp(spread(array, grid=GRID), 3)
    assert result.history[0].phase == "core"
    assert result.rel_error < 1.0001 * parcpd.cp(array, 3, method="als", n_starts=3).rel_error


def test_the_command_assembles_nothing(folder, never_whole):
    on_root(lambda: np.save(folder / "x.npy", ARRAY))
    line = f"fit {folder}/x.npy -r 3 --method als --grid {WORLD.size},1,1 -q -o {folder}/m.npz"
    assert main(line.split()) == 0
    expected = parcpd.cp(ARRAY, 3, method="als").model
    assert distance(parcpd.load_model(folder / "m.npz"), expected) < 1e-8


def test_a_spread_model_is_gathered_before_other_calls(folder):
    X = spread(ARRAY, grid=GRID)
    result = parcpd.cp(X, 3, method="als", gather=False)
    with pytest.raises(InputError, match="gather"):
        parcpd.diagnose(result, X)
    with pytest.raises(InputError, match="cannot write"):
        result.model.save(folder / "absent/m.npz")
    assert distance(result.model.gather(), parcpd.cp(X, 3, method="als").model) < 1e-12


@pytest.mark.parametrize("rank", [5, 2])
def test_rows_are_drawn_signed_and_orthonormalised_as_a_whole_matrix_is(rank):
    layout = Grid(group_of(), ARRAY.shape, GRID)
    matrix = np.random.default_rng(1).standard_normal((301, 5))
    own = long_rows.drawn_rows(layout, 0, 5, np.random.default_rng(1).standard_normal)
    np.testing.assert_array_equal(own, matrix[layout.box[0]])
    matrix[[3, 290], 0] = -9, 9
    signs = long_rows.column_signs(layout, 0, matrix[layout.box[0]], TIE)
    np.testing.assert_array_equal(signs, peak_signs(matrix))
    matrix = matrix[:, :rank] @ np.random.default_rng(2).random((rank, 5))
    Q = layout.all_rows(0, long_rows.orthonormal(layout, 0, layout.rows_of(0, matrix)))
    np.testing.assert_allclose(Q.T @ Q, np.eye(5), atol=1e-12)
    np.testing.assert_allclose(Q @ (Q.T @ matrix), matrix, atol=1e-12)
