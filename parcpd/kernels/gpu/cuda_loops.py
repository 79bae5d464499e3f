"""Generated CUDA loops, for the work on which cuBLAS leaves much of the memory's bandwidth unused.

Every sum is taken in a fixed order, so a result is the same from run to run.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from parcpd.kernels.gpu import cuda

C_TYPES = {"float64": "double", "float32": "float", "bool": "bool"}
WARP = 32
TILE_SIDE, TILE_DEPTH = 8, 4  # a tensor core multiplies 8 x 4 by 4 x 8 in float64
PASS_WARPS, PASS_TILES, PASS_STEPS = 4, 2, 8  # so that each thread has 16 loads under way
MOST_THREADS = 1024


@cache
def pass_kernel(stored: str, rank_tiles: int) -> Any:
    """out[r, (p, q)] = sum over j of x[p, j, q] * w[j, r], for 8 * `rank_tiles` ranks from `first`.

    Entries go straight from memory to the tensor cores. By the PTX manual's layout of mma.m8n8k4,
    lane 4 g + t holds entry (g, t) of the left tile, (t, g) of the right one, and (g, 2 t) and
    (g, 2 t + 1) of the product. Past an edge, it reads the last entry and gives it no weight.
    """
    tiles, steps, ranks = range(PASS_TILES), range(PASS_STEPS), range(rank_tiles)
    body = ["int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;"]
    body += [f"int64 warp = (int64) blockIdx.x * {PASS_WARPS} + threadIdx.x / 32;"]
    for i in tiles:
        body += [
            f"int64 m{i} = (warp * {PASS_TILES} + {i}) * 8 + g, read{i} = min(m{i}, kept - 1);",
            f"auto x{i} = x + read{i} / columns * length * columns + read{i} % columns;",
            *(f"double sum{i}_{n}_0 = 0, sum{i}_{n}_1 = 0;" for n in ranks),
        ]
    body += [f"for (int64 j = t; j - t < length; j += {TILE_DEPTH * PASS_STEPS}) {{"]
    for s in steps:
        place = f"min(j + {TILE_DEPTH * s}, length - 1) * columns"
        body += [f"double x{i}_{s} = x{i}[{place}];" for i in tiles]
    for s in steps:
        for n in ranks:
            j, r = f"(j + {TILE_DEPTH * s})", f"(first + {TILE_SIDE * n} + g)"
            body += [f"double w{s}_{n} = {j} < length && {r} < rank ? w[{j} * rank + {r}] : 0;"]
            body += [_multiply_add(f"sum{i}_{n}", f"x{i}_{s}", f"w{s}_{n}") for i in tiles]
    body += ["}"]
    for i in tiles:
        for n in ranks:
            for half in 0, 1:
                r = f"(first + {TILE_SIDE * n + half} + 2 * t)"
                store = f"out[{r} * kept + m{i}] = sum{i}_{n}_{half};"
                body += [f"if ({r} < rank && m{i} < kept) {store}"]
    arrays = {"x": f"const {C_TYPES[stored]}", "w": "const double", "out": "double"}
    return _kernel(arrays, "int64 kept, int64 length, int64 columns, int64 rank, int64 first", body)


@cache
def narrowing_kernel(dtype: str, lanes_first: bool) -> Any:
    """out[r, p, q] = sum over j of x[r, p, j, q] * w[r, j]. Several lanes share each sum.

    Neighbouring threads read neighbouring entries: they are lanes if q is short, and else sums.
    """
    real, (lane, own) = C_TYPES[dtype], "xy" if lanes_first else "yx"
    body = [
        f"int64 place = (int64) blockIdx.x * blockDim.{own} + threadIdx.{own};",
        "double sum = 0;",
        "if (place < count) {",
        "int64 page = place / columns;",
        "x += page * length * columns + place % columns;",
        "w += page / pages * length;",
        "#pragma unroll 8",
        f"for (int64 j = threadIdx.{lane}; j < length; j += blockDim.{lane})",
        "sum += x[j * columns] * w[j];",
        "}",
        *_sum_over_lanes(lane, "1" if lanes_first else "blockDim.x"),
        f"if (threadIdx.{lane} == 0 && place < count) out[place] = sum;",
    ]
    arrays = {"x": f"const {real}", "w": f"const {real}", "out": real}
    return _kernel(arrays, "int64 count, int64 pages, int64 length, int64 columns", body)


@cache
def squares_kernel(stored: str, masked: bool) -> Any:
    """Each block of threads sums its part of (scale * (x - model))^2, where x is observed."""
    body = [
        "double sum = 0;",
        "int64 stride = (int64) gridDim.x * blockDim.x;",
        "#pragma unroll 4",
        "for (int64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {",
        "double residual = scale * (x[i] - model[i]);",
        f"sum += {'observed[i]' if masked else 'true'} ? residual * residual : 0;",
        "}",
        *_sum_over_lanes("x", "1"),
        "if (threadIdx.x == 0) out[blockIdx.x] = sum;",
    ]
    arrays = {"x": f"const {C_TYPES[stored]}", "model": "const double", "out": "double"}
    arrays |= {"observed": "const bool"} if masked else {}
    return _kernel(arrays, "int64 count, double scale", body)


def _multiply_add(sums: str, left: str, right: str) -> str:
    instruction = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
    return f'asm("{instruction}" : "+d"({sums}_0), "+d"({sums}_1) : "d"({left}), "d"({right}));'


def _sum_over_lanes(axis: str, stride: str) -> list[str]:
    """Leave in lane 0's `sum` the total of all along that axis. They number a power of two."""
    return [
        f"__shared__ double sums[{MOST_THREADS}];",
        "int thread = threadIdx.y * blockDim.x + threadIdx.x;",
        f"for (int half = blockDim.{axis} / 2; half > 0; half /= 2) {{",
        f"if (threadIdx.{axis} >= half && threadIdx.{axis} < 2 * half) sums[thread] = sum;",
        "__syncthreads();",
        f"if (threadIdx.{axis} < half) sum += sums[thread + half * {stride}];",
        "}",
    ]


def _kernel(arrays: dict[str, str], numbers: str, body: list[str]) -> Any:
    pointers = ", ".join(f"{kind}* __restrict__ {name}" for name, kind in arrays.items())
    head = ["typedef long long int64;", f'extern "C" __global__ void run({pointers}, {numbers}) {{']
    return cuda.cupy().RawKernel("\n".join([*head, *body, "}"]), "run")
