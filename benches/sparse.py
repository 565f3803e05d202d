"""Sparse products and solvers compared with cuSPARSE and cuBLAS, in double precision. Needs CuPy and an NVIDIA GPU."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy as cp  # type: ignore[import-not-found]
import numpy as np
import sparse_peer as peer
from common import ROOT, print_heading, print_row, run_command

Parts = dict[str, Any]
# The arrays that fortile gets, and for each peer its microseconds, iterations and the norm of its result.
Case = tuple[dict[str, Any], dict[str, tuple[float, int, float]]]


def build_csr(shape: tuple[int, int], rows: Any, columns: Any, values: Any) -> Parts:
    """CSR from entries in any order, keeping the first of those that share a position."""
    keys, first_indices = cp.unique(rows.astype(np.int64) * shape[1] + columns, return_index=True)
    offsets = cp.searchsorted(keys, cp.arange(shape[0] + 1) * shape[1])
    indices = {"shape": cp.array(shape), "offsets": offsets, "columns": keys % shape[1]}
    return {name: array.astype(np.int32) for name, array in indices.items()} | {"values": values[first_indices]}


def get_row_indices(matrix: Parts) -> Any:
    return cp.searchsorted(matrix["offsets"], cp.arange(matrix["values"].size, dtype=np.int32), side="right") - 1


def uniform(count: int) -> Any:
    return cp.random.uniform(-1, 1, count)


def laplacian(side: int, shift: complex = 0) -> Parts:
    points = cp.arange(side**3)
    rows, columns = [points], [points]
    for step in [1, side, side**2]:
        inner = points[points // step % side + 1 < side]
        rows += [inner, inner + step]
        columns += [inner + step, inner]
    i, j = cp.concatenate(rows), cp.concatenate(columns)
    return build_csr((side**3, side**3), i, j, (i == j) * (7.0 + shift) - 1)


def scattered(shape: tuple[int, int], count: int) -> Parts:
    return build_csr(
        shape, cp.random.randint(0, shape[0], count), cp.random.randint(0, shape[1], count), uniform(count)
    )


def banded(n: int, width: int) -> Parts:
    entries = cp.arange(n * width)
    rows = entries // width
    return build_csr((n, n), rows, cp.clip(rows + entries % width - width // 2, 0, n - 1), uniform(n * width))


def power_law(n: int, count: int) -> Parts:
    """Row lengths and column counts that fall off as their rank to the power 0.8, in random order."""
    rows, columns = (cp.random.permutation(n)[(cp.random.random(count) ** 5 * n).astype(np.int64)] for _ in range(2))
    return build_csr((n, n), rows, columns, uniform(count))


def prefix_keys(name: str, matrix: Parts) -> dict[str, Any]:
    return {f"{name}_{part}": array for part, array in matrix.items()}


def measure_median(run: Callable[[], Any]) -> tuple[float, Any]:
    """Returns the median of five runs after two warm-ups, in microseconds, and the last result. Stops after a 3 s run."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        result = run()
        cp.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
        if times[-1] > 3:
            return times[-1] * 1e6, result
    return statistics.median(times[2:]) * 1e6, result


def product(matrix: Parts) -> Case:
    a, x = peer.Matrix(matrix), peer.Vector(uniform(int(matrix["shape"][1])))
    y, products = peer.Vector(cp.zeros(int(matrix["shape"][0]))), 50

    def run() -> None:
        for _ in range(products):
            a.multiply(x, y)

    microseconds, _ = measure_median(run)
    return prefix_keys("a", matrix) | {"b": x.array}, {
        "cuSPARSE": (microseconds / products, 0, float(cp.linalg.norm(y.array)))
    }


def cg(matrix: Parts) -> Case:
    b = uniform(int(matrix["shape"][0])).astype(matrix["values"].dtype)
    microseconds, (x, iterations) = measure_median(peer.conjugate_gradients(peer.Matrix(matrix), peer.Vector(b), 1e-6))
    result = microseconds / iterations, iterations, float(cp.linalg.norm(x))
    return prefix_keys("a", matrix) | {"b": b}, {"cuSPARSE + cuBLAS": result}


def kkt(n: int) -> Case:
    """A has 2n rows and 18n entries. P has about 3n in its upper triangle, and a dominant diagonal."""
    m, tolerance = 2 * n, 1e-7
    a, off = scattered((m, n), 18 * n), scattered((n, n), 4 * n)
    above, points = get_row_indices(off) < off["columns"], cp.arange(n)
    i, j, v = get_row_indices(off)[above], off["columns"][above], 0.1 * off["values"][above]
    upper = build_csr((n, n), *map(cp.concatenate, [(points, i), (points, j), (cp.ones(n), v)]))
    full_p = build_csr((n, n), *map(cp.concatenate, [(points, i, j), (points, j, i), (cp.ones(n), v, v)]))
    transposed = build_csr((n, m), a["columns"], get_row_indices(a), a["values"])
    r_x, r_y, b = cp.full(n, 1e-6), 0.1 + 0.05 * uniform(m), uniform(n + m)
    sums = r_x + 1 + cp.bincount(a["columns"], a["values"] ** 2 / r_y[get_row_indices(a)], n)
    right_hand_side, xy, peers = b.get(), b.get(), {}
    for name, times in [("SCS's calls", peer.Vector.times_band), ("the same with dgmm", peer.Vector.times_diagonal)]:
        solver = peer.Kkt([peer.Matrix(matrix) for matrix in [a, transposed, full_p]], [r_x, 1 / r_y, 1 / sums], times)

        def run(solver: peer.Kkt = solver) -> int:
            xy[:] = right_hand_side
            return solver.solve(xy, tolerance)

        peers[name] = *measure_median(run), float(np.linalg.norm(xy))
    vectors = {"r": cp.concatenate([r_x, r_y]), "b": b, "tolerance": cp.array([tolerance])}
    return prefix_keys("a", a) | prefix_keys("p", upper) | vectors, peers


CASES: list[tuple[str, str, Callable[[], Case]]] = [
    ("cg", "Laplacian 32^3", lambda: cg(laplacian(32))),
    ("cg", "Laplacian 160^3", lambda: cg(laplacian(160))),
    ("complex-cg", "Helmholtz 32^3", lambda: cg(laplacian(32, -0.01 + 0.02j))),
    ("complex-cg", "Helmholtz 160^3", lambda: cg(laplacian(160, -0.01 + 0.1j))),
    ("kkt", "10^5 entries", lambda: kkt(5000)),
    ("kkt", "10^7 entries", lambda: kkt(500_000)),
    ("product", "power law", lambda: product(power_law(10**6, 16 * 10**6))),
    ("product", "banded", lambda: product(banded(500_000, 33))),
    ("product", "random", lambda: product(scattered((10**6, 10**6), 16 * 10**6))),
]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--binary", default=str(ROOT / "target/release/examples/sparse_bench"))
    arguments.add_argument("--device", default="gpu")
    arguments.add_argument("--only", default="", help="the cases whose task and name hold this text")
    arguments.add_argument("tunings", nargs="*", help='further tunings to try, such as {"lanes": 128}')
    options = arguments.parse_args()
    tunings, is_wrong = ["{}", *options.tunings], False
    print(cp.cuda.runtime.getDeviceProperties(0)["name"].decode())
    print_heading("task", "matrix", "solver", "µs", "iterations", "speed against the first")
    for task, name, make in (case for case in CASES if options.only in f"{case[0]} {case[1]}"):
        cp.random.seed(0)
        arrays, results = make()
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **{key: array.get() for key, array in arrays.items()})
            lines = run_command([Path(options.binary), task, file.name, *tunings, "--device", options.device])
        for tuning, line in zip(tunings, map(json.loads, lines.splitlines()), strict=True):
            results[f"fortile {tuning}".removesuffix(" {}")] = line["us"], line["iterations"], line["norm"]
        first_microseconds, _, first_norm = next(iter(results.values()))
        for solver, (microseconds, iterations, norm) in results.items():
            agrees = abs(norm - first_norm) <= 1e-5 * first_norm
            is_wrong |= not agrees
            print_row(
                [
                    task,
                    name,
                    solver,
                    f"{microseconds:.1f}",
                    iterations,
                    f"{first_microseconds / microseconds:.2f}" if agrees else "wrong",
                ]
            )
    if is_wrong:
        sys.exit("a result differs from the first solver's")


if __name__ == "__main__":
    main()
