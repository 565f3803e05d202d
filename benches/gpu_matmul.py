"""A naive triple loop with `--auto --target cuda` compared with cuBLAS, through CuPy: all transpositions, and many shapes.

Each time is the best of a few calls after a pause, from the host's clock, with the data on the device. Under a longer
load the GPU throttles. Each result is compared with cuBLAS's.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cupy  # type: ignore[import-not-found]
import numpy as np
from common import ROOT, create_parser, format_parameters, print_heading, print_row, run_command, run_json_report
from cupy_backends.cuda.libs import cublas  # type: ignore[import-not-found]

CALLS = 7


@dataclass(frozen=True)
class Case:
    m: int
    n: int
    depth: int
    transposed: str = "NN"
    dtype: str = "float64"

    def flags(self) -> list[object]:
        macros = [f"-DTRANSPOSE_{name}" for name, form in zip("AB", self.transposed, strict=True) if form == "T"]
        source = ROOT / "benches/kernels/product.F90"
        return [source, *macros, f"-DKIND={np.dtype(self.dtype).itemsize}", "--auto", "--target", "cuda"]

    def arrays(self) -> list[Any]:
        """Random a, b and c on the device, by columns."""
        operands = zip([(self.m, self.depth), (self.depth, self.n)], self.transposed, strict=True)
        shapes = [*(shape[::-1] if form == "T" else shape for shape, form in operands), (self.m, self.n)]
        random = cupy.random.default_rng(0)
        return [(2 * random.random(shape[::-1], dtype=self.dtype) - 1).T for shape in shapes]

    def peer(self, a: Any, b: Any, c: Any) -> Callable[[], None]:
        """A call of cuBLAS that adds the product to c and waits for it."""
        device, one = cupy.cuda.Device(), np.ones(1, self.dtype)
        gemm = cublas.dgemm if self.dtype == "float64" else cublas.sgemm
        head = [device.cublas_handle, *(int(form == "T") for form in self.transposed), self.m, self.n, self.depth]
        operands, result = [a.data.ptr, a.shape[0], b.data.ptr, b.shape[0]], [c.data.ptr, self.m]

        def call() -> None:
            gemm(*head, one.ctypes.data, *operands, one.ctypes.data, *result)
            device.synchronize()

        return call


CASES = [
    *(Case(4096, 4096, 4096, transposed) for transposed in ["NN", "NT", "TN", "TT"]),
    Case(4096, 4096, 4096, dtype="float32"),
    *(Case(size, size, size) for size in [1000, 2001, 8192]),
    Case(1 << 20, 16, 16),
    Case(1 << 18, 64, 64),
    Case(64, 1 << 18, 64),
    Case(4096, 4096, 64),
    Case(8192, 32, 8192),
    Case(8192, 128, 8192),
    Case(16, 16, 1 << 20, "TN"),
    Case(64, 64, 1 << 19, "TN"),
    Case(256, 256, 1 << 16),
]


def relative_error(fortile: str, case: Case) -> float:
    a, b, c = case.arrays()
    with tempfile.TemporaryDirectory() as directory:
        inputs, outputs = Path(directory, "in.npz"), Path(directory, "out.npz")
        np.savez(inputs, a=a.get(order="F"), b=b.get(order="F"), c=c.get(order="F"))
        run_command([fortile, "run", *case.flags(), "--inputs", inputs, "--outputs", outputs])
        case.peer(a, b, c)()
        return float(abs(cupy.asarray(np.load(outputs)["c"]) - c).max() / abs(c).max())


def peer_ms(case: Case) -> float:
    arrays = case.arrays()
    call, times = case.peer(*arrays), []
    time.sleep(0.2)
    for _ in range(CALLS + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:])


def main() -> None:
    fortile = create_parser(__doc__).parse_args().fortile
    with ThreadPoolExecutor() as pool:
        errors = list(pool.map(lambda case: relative_error(fortile, case), CASES))
    print_heading("type", "m, n, depth", "transposed", "fortile, TFLOP/s", "cuBLAS, TFLOP/s", "share", "difference")
    for case, error in zip(CASES, errors, strict=True):
        sizes = format_parameters({"m": case.m, "n": case.n, "l": case.depth})
        timing = run_json_report([fortile, "bench", *case.flags(), *sizes, "--repetitions", CALLS])
        fortile_time, peer_time = timing["min_ms"], peer_ms(case)
        rates = [f"{2e-9 * case.m * case.n * case.depth / ms:.1f}" for ms in (fortile_time, peer_time)]
        shape = f"{case.m}, {case.n}, {case.depth}"
        print_row([case.dtype, shape, case.transposed, *rates, f"{peer_time / fortile_time:.0%}", f"{error:.0e}"])
    print(f"\non {timing['device']}")
    if not all(error < 1000 * np.finfo(case.dtype).eps for case, error in zip(CASES, errors, strict=True)):
        sys.exit("a result is wrong")


if __name__ == "__main__":
    main()
