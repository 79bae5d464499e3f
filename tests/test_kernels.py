import math
import platform
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import einsum_mttkrp, full, gaussian_factors, run_python

from parcpd.kernels import contract, cpu, tree, workers
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.plan import plan_passes
from parcpd.kernels.reconstruct import reconstruct_into, residual_squares

pytestmark = pytest.mark.serial
shapes = st.lists(st.integers(1, 7), min_size=2, max_size=6).map(tuple)
OLDER_CPUS = {"avx2": cpu.Cpu("haswell", "+avx2,+fma"), "sse2": cpu.Cpu("x86-64", "")}


@pytest.fixture(params=["host", *OLDER_CPUS])
def vector_unit(request, monkeypatch):
    if request.param != "host":
        if platform.machine() != "x86_64" or "+avx2" not in cpu.host().features:
            pytest.skip("this CPU cannot run that code")
        monkeypatch.setattr(cpu, "host", lambda: OLDER_CPUS[request.param])


@given(shapes, st.integers(1, 4))
def test_khatri_rao_columns_are_kronecker_products(shape, rank):
    factors = gaussian_factors(shape, rank)
    columns = [reduce(np.kron, [factor[:, r] for factor in factors]) for r in range(rank)]
    np.testing.assert_allclose(khatri_rao(factors), np.transpose(columns))


def test_optimal_split_balances_the_halves():
    assert optimal_split((100, 100, 100, 100)) == 2
    assert optimal_split((2000, 50, 60)) == 1
    assert optimal_split((3, 4, 5, 100)) == 3


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rank", [1, 7, 20, 31, 139])
def test_compiled_contractions_equal_einsum(vector_unit, dtype, rank):
    rng, eps = np.random.default_rng(rank), np.finfo(dtype).eps
    close = {"rtol": 50 * eps, "atol": 2000 * eps}
    for pages, length, columns in (1, 1, 1), (3, 37, 91), (1, 19, 2101), (70, 9, 17), (2, 70, 1024):
        x = rng.standard_normal((pages, length, columns)).astype(dtype)
        w, out = rng.standard_normal((length, rank)), np.full((rank, pages, columns), np.nan, dtype)
        contract.contract_middle(x, [w], out, True, Scratch(dtype))
        np.testing.assert_allclose(out, np.einsum("pjq,jr->rpq", x, w), **close)
        w, out = rng.standard_normal((pages, columns, rank)), np.full((rank, length), np.nan, dtype)
        contract.contract_outer(x, [w.reshape(-1, rank)], out, True, Scratch(dtype))
        np.testing.assert_allclose(out, np.einsum("pjq,pqr->rj", x, w), **close)


@settings(max_examples=40)
@given(shapes, st.integers(1, 9), st.sampled_from("CF"), st.booleans(), st.integers(1, 3))
def test_tree_follows_changing_factors(engine, monkeypatch, shape, rank, order, reuse, threads):
    monkeypatch.setattr(workers, "ENTRIES_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    block, factors = np.asarray(rng.random(shape), order=order), gaussian_factors(shape, rank)
    local = tree.DimensionTree(block)
    local.across_sweeps = reuse
    with workers.workers(threads):
        for mode in [*range(len(shape))] * 3 + rng.integers(len(shape), size=6).tolist():
            expected = einsum_mttkrp(block, factors, mode)
            np.testing.assert_allclose(local.mttkrp(mode, factors), expected, atol=1e-10)
            factors[mode] = rng.standard_normal(factors[mode].shape)


@pytest.mark.parametrize(("reuse", "passes"), [(True, 6), (False, 8)])
def test_a_cube_takes_three_passes_per_two_sweeps(monkeypatch, reuse, passes):
    made, make = [], tree.DimensionTree._make_pass
    monkeypatch.setattr(tree.DimensionTree, "_make_pass", lambda *a: made.append(1) or make(*a))
    local = tree.DimensionTree(np.ones((120, 120, 120)))
    local.across_sweeps = reuse
    factors = gaussian_factors(local.block.shape, 4)
    for mode in [0, 1, 2] * 4:
        if mode == 0 and not reuse:
            factors = [factor.copy() for factor in factors]
        factors[mode] = local.mttkrp(mode, factors) / 1e4
    assert len(made) == passes


@pytest.mark.parametrize("shape", [(630, 630, 630), (126,) * 4, (48,) * 5, (4000, 4000, 16)])
def test_plans_keep_intermediates_small(shape):
    for fortran in False, True:
        largest = max(step.work_bytes for step in plan_passes(shape, fortran, 8, 12, True))
        assert largest < 0.1 * 8 * math.prod(shape) + 60e6


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 1100), (13, 5, 41), (3, 4, 5, 6, 7)])
def test_reconstruction_and_residual(engine, vector_unit, shape, dtype):
    factors, weights = gaussian_factors(shape, 5), np.arange(1.0, 6)
    for order in "CF":
        block = np.empty(shape, dtype, order)
        reconstruct_into(block, weights, factors)
        np.testing.assert_allclose(block, full(factors, weights), rtol=1e-6, atol=1e-12)
        expected = ((block - full(factors)) ** 2).sum() / 4
        assert residual_squares(block, np.ones(5), factors, 0.5) == pytest.approx(expected, 1e-12)
        seen = np.asarray(np.random.default_rng(0).random(shape) < 0.6, order=order)
        found = residual_squares(block, np.ones(5), factors, 1, seen)
        assert found == pytest.approx(((block - full(factors))[seen] ** 2).sum(), 1e-12)


def test_compiled_code_is_cached_and_a_damaged_or_absent_cache_does_no_harm(folder):
    script = "import parcpd; print(parcpd.cp([[1, 2], [2, 5]], 1, nonnegative=True).rel_error)"

    def run(cache, prelude=""):
        done = run_python("-c", prelude + script, env={"XDG_CACHE_HOME": str(cache)}, processes=2)
        assert (done.returncode, done.stderr) == (0, "")
        return set(done.stdout.replace("0.", " 0.").split())

    expected = run(folder)
    (file,) = (folder / "parcpd").iterdir()
    assert (
        run(folder, "from parcpd.kernels.loops import jit; jit.Kernel.compile = None; ") == expected
    )
    file.write_bytes(file.read_bytes()[:200])
    assert run(folder) == run(file / "unwritable") == expected
