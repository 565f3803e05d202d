"""`--auto --target c` compared with `gfortran -O3 -march=native`, on your own copy of PolyBench/Fortran.

Both are shared libraries with the same Fortran procedure, called in this process on the same data. The best of a few
calls counts. The table is tab-separated, with the columns `kernel` and `sizes`.
"""

import csv
import ctypes
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from common import create_parser, print_heading, print_row, run_command
from numpy.typing import NDArray
from polybench import get_source_flags

Arguments = list[NDArray[np.generic]]


def create_inputs(listing: str, sizes: dict[str, int]) -> Arguments:
    """Values between a half and one. Square matrices have a dominant diagonal, so that solvers stay finite."""
    random, arguments = np.random.default_rng(0), []
    for name, kind, extents in re.findall(r"argument (\w+): (\w+)(?:\[(.*)\])?", listing):
        terms = [re.findall(r"-?\w+", extent.replace(" ", "")) for extent in extents.split(",") if extent]
        shape = [sum(sizes[term] if term in sizes else int(term) for term in extent) for extent in terms]
        value = np.array(sizes[name] if name in sizes else random.uniform(0.5, 1, shape) * (9 if "int" in kind else 1))
        if len(shape) == 2 and shape[0] == shape[1]:
            value += np.eye(shape[0]) * shape[0]
        arguments.append(np.array(value, dtype=kind, order="F"))
    return arguments


def measure_best_ms(library: Path, symbol: str, inputs: Arguments) -> tuple[float, Arguments]:
    procedure = ctypes.CDLL(str(library))[symbol]
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times) < 1):
        arguments = [value.copy("F") for value in inputs]
        start = time.perf_counter()
        procedure(*(ctypes.c_void_p(value.ctypes.data) for value in arguments))
        times.append(time.perf_counter() - start)
    return 1e3 * min(times), arguments


def compute_difference(actual: Arguments, expected: Arguments) -> float:
    """The largest error, relative to the largest finite value of its array."""
    worst = 0.0
    for a, b in zip(actual, expected, strict=True):
        finite = np.isfinite(b)
        if finite.any():
            worst = max(
                worst, float(np.abs(np.subtract(a[finite], b[finite])).max() / max(np.abs(b[finite]).max(), 1e-300))
            )
    return worst


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("directory", type=Path, help="the root of PolyBench/Fortran 1.0")
    arguments.add_argument("table", type=Path, help="the sizes")
    arguments.add_argument("kernels", nargs="*", help="only these")
    arguments.add_argument("--threads", type=int, nargs="+", default=[1, os.cpu_count()], help="for fortile")
    options = arguments.parse_intermixed_args()
    openmp = ctypes.CDLL("libgomp.so.1")
    with options.table.open(newline="", encoding="utf-8-sig") as file:
        entries = list(csv.DictReader(file, delimiter="\t"))

    speedups: dict[int, dict[str, float]] = {threads: {} for threads in options.threads}
    print_heading(
        "kernel", "sizes", "gfortran, ms", *(f"speed-up, {count} threads" for count in speedups), "difference"
    )
    for entry in entries:
        name = entry["kernel"]
        if options.kernels and name not in options.kernels:
            continue
        *source, auto = get_source_flags(options.directory, name)
        listing = run_command([options.fortile, "gen", *source, "--loops"])
        inputs = create_inputs(listing, {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", entry["sizes"])})
        symbol = listing.split()[1] + "_"
        with tempfile.TemporaryDirectory() as directory:
            original, built = Path(directory) / "original.so", Path(directory) / "built.so"
            shared = ["gfortran", "-shared", "-fPIC", "-ffree-line-length-none", "-J", directory, "-o"]
            run_command([*shared, original, "-O3", "-march=native", *source])
            flags = run_command([options.fortile, "build", *source, auto, "--device", "c:0", "-o", directory]).split()
            run_command([*shared, built, f"-Wl,-u,{symbol}", *flags])
            before, expected = measure_best_ms(original, symbol, inputs)
            errors = []
            for threads, kernel_speedups in speedups.items():
                openmp.omp_set_num_threads(threads)
                after, actual = measure_best_ms(built, symbol, inputs)
                kernel_speedups[name] = before / after
                errors.append(compute_difference(actual, expected))
        figures = [f"{kernel_speedups[name]:.2f}" for kernel_speedups in speedups.values()]
        print_row([name, entry["sizes"], f"{before:.4g}", *figures, f"{max(errors):.0e}"])
    for threads, kernel_speedups in speedups.items():
        mean, worst = (
            statistics.geometric_mean(kernel_speedups.values()),
            min(kernel_speedups, key=kernel_speedups.__getitem__),
        )
        print(f"\n{threads} threads: geometric mean {mean:.2f}, worst {kernel_speedups[worst]:.2f} ({worst})")


if __name__ == "__main__":
    main()
