import math
import platform
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import einsum_mttkrp, full, gaussian_factors, run_python

from parcpd.data import blocks
from parcpd.kernels import workers
from parcpd.kernels.buffers import Scratch
from parcpd.kernels.dense import contract, imputation, tree
from parcpd.kernels.dense.passes import plan_passes
from parcpd.kernels.dense.reconstruct import reconstruct_into, residual_squares
from parcpd.kernels.dense.small_sweep import SmallSweep
from parcpd.kernels.jit import availability, cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature
from parcpd.kernels.khatri_rao import khatri_rao, optimal_split
from parcpd.kernels.nonnegative.descent import descend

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


def _row_sum_signature(unit):
    arrays = {
        "x": Operand("uint8", lambda n: (n.rows, n.columns), lambda n: (n.x_row, 1)),
        "sums": Operand("float64", lambda n: (n.rows,), written=True),
        "copy": Operand("uint8", lambda n: (n.rows, n.columns), written=True),
    }
    return Signature(arrays, ["rows", "columns", "x_row"])


@compiled(_row_sum_signature)
def row_sum_kernel(k):
    (x, sums, copy), (rows, columns, x_row) = k.arrays, k.integers
    with k.loop(0, rows) as i:
        total = k.accumulator()
        with k.loop(0, columns, k.lanes) as j:
            mask = k.first_lanes(columns - j)
            entries = k.load(x + i * x_row + j, mask)
            k.add_product(total, entries, k.vector([1.0] * k.lanes))
            k.store(copy + i * columns + j, entries, mask)
        k.store_one(sums + i, k.lane_sum(k.builder.load(total)))


@pytest.fixture
def row_sum_arguments(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))  # the cache's key leaves out this file
    x = np.arange(200, 245, dtype=np.uint8).reshape(3, 15)[:, 2:13]
    x.flags.writeable = False
    arrays = {"x": x, "sums": np.zeros(3), "copy": np.zeros((3, 11), np.uint8)}
    return {**arrays, "rows": 3, "columns": 11, "x_row": 15}


def test_kernels_read_and_write_unsigned_bytes(vector_unit, row_sum_arguments):
    x, sums, copy, *_ = row_sum_arguments.values()
    row_sum_kernel(cpu.host())(*row_sum_arguments.values())
    np.testing.assert_array_equal(sums, x.sum(axis=1))
    np.testing.assert_array_equal(copy, x)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"extra": 1}, TypeError, "not 7 arguments"),
        ({"x": 4096}, TypeError, "x must be an array"),
        ({"sums": np.zeros(3, np.float32)}, TypeError, "sums must be float64"),
        ({"sums": np.zeros(3, np.dtype(float).newbyteorder())}, TypeError, "sums must be float64"),
        ({"sums": np.zeros(6)[::2]}, ValueError, "sums needs strides"),
        ({"sums": np.zeros(3)[::-1]}, ValueError, "sums needs strides"),
        ({"sums": np.frombuffer(bytes(24))}, ValueError, "sums is written to"),
        ({"sums": np.zeros(2)}, ValueError, "sums needs shape"),
        ({"sums": np.zeros((3, 1))}, ValueError, "sums needs shape"),
        ({"columns": 12}, ValueError, "x needs shape"),
        ({"x_row": 16}, ValueError, "x needs strides"),
        ({"rows": -1}, ValueError, "rows must not be negative"),
        ({"rows": 2.5}, TypeError, "rows must be an integer"),
    ],
)
def test_kernels_refuse_wrong_arguments(row_sum_arguments, change, error, message):
    kernel = row_sum_kernel(cpu.host())
    kernel(*row_sum_arguments.values())  # a call that passed must not excuse the next
    for call in kernel, kernel.bind:
        with pytest.raises(error, match=message):
            call(*(row_sum_arguments | change).values())


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(availability, "_failed", True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(1, 19, 301), (3, 37, 91), (70, 9, 1), (1, 300, 2)])
def test_blas_contracts_any_view_in_windows(no_compiler, monkeypatch, shape, dtype):
    monkeypatch.setattr(contract, "COPIED_ENTRIES", 200)
    (pages, length, columns), rng = shape, np.random.default_rng(0)
    x = rng.standard_normal(shape).astype(dtype)
    w, out = rng.standard_normal((length, 4)), np.full((4, pages, columns), np.nan)
    contract.contract_middle(x, [w], out, True, Scratch(float))
    np.testing.assert_allclose(out, np.einsum("pjq,jr->rpq", x, w), atol=1e-12)
    w, out = rng.standard_normal((pages, columns, 4)), np.full((4, length), np.nan)
    contract.contract_outer(x, [w.reshape(-1, 4)], out, True, Scratch(float))
    np.testing.assert_allclose(out, np.einsum("pjq,pqr->rj", x, w), atol=1e-12)


def test_blas_never_converts_a_whole_block(no_compiler):
    block = np.empty((250, 240, 230), np.float32)
    factors, weights = gaussian_factors(block.shape, 3), np.ones(3)
    tracemalloc.start()
    reconstruct_into(block, weights, factors)
    local = tree.DimensionTree(block, dtype=np.float64)
    for mode in range(3):
        local.mttkrp(mode, [factor.copy() for factor in factors])
    squares = residual_squares(block, weights, factors, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < block.nbytes / 2
    assert squares < 1e-12 * block.size


@pytest.mark.parametrize("system_per_row", [False, True])
def test_numpy_descends_as_the_kernel_does(monkeypatch, system_per_row):
    rng = np.random.default_rng(0)
    design = rng.standard_normal((11, 9, 5) if system_per_row else (9, 5))
    design[..., 2] = 0  # a component that the data say nothing about
    Z, M = design.mT @ design, (rng.standard_normal((11, 1, 9)) @ design)[:, 0]
    present = rng.standard_normal(M.shape)
    expected = descend(Z, M, present)
    monkeypatch.setattr(availability, "_failed", True)
    np.testing.assert_allclose(descend(Z, M, present), expected, atol=1e-10)


@pytest.mark.parametrize(
    "fault",
    [
        "sys.modules['llvmlite'] = None",
        "from parcpd.kernels.jit import builder; builder.Kernel.compile = None",
    ],
    ids=["missing", "raising"],
)
def test_fits_go_on_with_one_warning_if_the_compiler_fails(folder, fault):
    script = f"""
import sys
{fault}
import numpy as np, parcpd
x = parcpd.reconstruct((None, list(np.random.default_rng(0).random((3, 85, 2)))))
print(parcpd.cp(x, 2).rel_error, parcpd.cp(x, 2, nonnegative=True, n_starts=1).rel_error)
"""
    done = run_python("-c", script, env={"XDG_CACHE_HOME": str(folder)})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("cannot compile its kernels") == 1
    assert max(map(float, done.stdout.split())) < 1e-6


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@given(shapes, st.sampled_from([1, 3, 4, 13, 27]), st.sampled_from("CF"))
def test_a_compiled_sweep_solves_each_mode_in_turn(vector_unit, dtype, shape, rank, order):
    array = np.array(np.random.default_rng(0).random(shape), dtype, order=order)
    factors = [A / np.linalg.norm(A, axis=0) for A in gaussian_factors(shape, rank)]
    swept = SmallSweep(array, rank, 0.5)(factors, [A.T @ A for A in factors], 0.1)
    for mode in range(len(shape)):
        Z = math.prod(A.T @ A for k, A in enumerate(factors) if k != mode) + 0.1 * np.eye(rank)
        A = np.linalg.solve(Z, einsum_mttkrp(0.5 * array.astype(float), factors, mode).T).T
        factors[mode] = A / (weights := np.linalg.norm(A, axis=0))
    for A, expected, gram in zip(swept.factors, factors, swept.grams, strict=True):
        np.testing.assert_allclose(A, expected, atol=1e-9)
        np.testing.assert_allclose(gram, expected.T @ expected, atol=1e-9)
    np.testing.assert_allclose(swept.weights, weights, rtol=1e-8)
    assert swept.overlap == pytest.approx(0.5 * np.vdot(array, full(factors, weights)), 1e-8)


@pytest.mark.parametrize("fault", ["twin columns", "zero column"])
def test_a_compiled_sweep_declines_what_needs_care(fault):
    factors = [np.eye(length, 2) for length in (4, 5, 6)]
    array = full(factors, np.array([1.0, fault == "twin columns"]))
    factors = [A[:, [0, 0]] for A in factors] if fault == "twin columns" else factors
    assert SmallSweep(array, 2, 1)(factors, [A.T @ A for A in factors], 0) is None


def test_small_tensors_do_not_import_the_compiler():
    script = "import parcpd, sys; parcpd.cp([[1, 2], [2, 5]], 1); print('llvmlite' in sys.modules)"
    assert run_python("-c", script).stdout.strip() == "False"


def test_compiled_code_is_cached_and_a_damaged_or_absent_cache_does_no_harm(folder):
    script = "import parcpd; print(parcpd.cp([[1, 2], [2, 5]], 1, nonnegative=True).rel_error)"

    def run(cache, prelude=""):
        done = run_python("-c", prelude + script, env={"XDG_CACHE_HOME": str(cache)}, processes=2)
        assert (done.returncode, done.stderr) == (0, "")
        return set(done.stdout.replace("0.", " 0.").split())

    expected = run(folder)
    (file,) = (folder / "parcpd").iterdir()
    assert (
        run(folder, "from parcpd.kernels.jit import builder; builder.Kernel.compile = None; ")
        == expected
    )
    file.write_bytes(file.read_bytes()[:200])
    assert run(folder) == run(file / "unwritable") == expected


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 1), (7, 1100), (13, 5, 41), (3, 4, 5, 6, 7)])
def test_an_incomplete_block_reads_as_its_imputed_copy(
    engine, vector_unit, monkeypatch, shape, order, dtype
):
    for name, value in ("TILE_ENTRIES", 300), ("SHORTEST_RUN", 8):
        monkeypatch.setattr(imputation, name, value)
    rng, factors, weights = np.random.default_rng(0), gaussian_factors(shape, 5), np.arange(1.0, 6)
    missing = rng.random(shape) < 0.4
    array = np.array(np.where(missing, np.inf, rng.random(shape)), dtype, order=order)
    bits = np.packbits(np.pad(missing.ravel(order), (0, 64)), bitorder="little")
    array.flags.writeable, box = False, tuple(slice(0, n) for n in shape)
    close = {"rtol": 1e-4, "atol": 1e-2} if dtype == "float32" else {"atol": 1e-9}
    for whole_bytes, model in (0, None), (0, (weights, factors)), (1 << 20, (weights, factors)):
        monkeypatch.setattr(blocks, "WHOLE_COPY_BYTES", whole_bytes)
        block = blocks.TiledBlock(array, imputation.Imputer(array, bits))
        block.impute(model)
        expected = np.where(missing, full(factors, weights) if model else 0, array)
        local = block.contraction(1, dtype)
        for mode, factor in enumerate(factors):
            found = local.mttkrp(mode, factors)
            np.testing.assert_allclose(found, einsum_mttkrp(expected, factors, mode), **close)
            product = np.moveaxis(np.tensordot(expected, factor, (mode, 0)), -1, mode)
            np.testing.assert_allclose(block.multiply({mode: factor}, box), product, **close)
    monkeypatch.setattr(blocks, "WHOLE_COPY_BYTES", 0)
    rough = block.rough()
    rough.impute(model)
    assert rough.part(box).dtype == np.float32
    np.testing.assert_allclose(rough.part(box), expected, rtol=1e-5, atol=1e-4)
    squares = ((array - full(factors))[~missing] ** 2).sum() / 4
    assert block.residual_squares(np.ones(5), factors, 0.5) == pytest.approx(squares, 1e-12)
