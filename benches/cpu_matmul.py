"""A naive triple loop with `--auto --target c`, compared with the OpenBLAS in numpy. OMP_NUM_THREADS sets both."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from common import ROOT, create_parser, print_heading, print_row, run_command
from cpu import compute_difference, create_inputs, measure_best_ms


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("sizes", type=int, nargs="*", default=[500, 1000, 2001])
    options = arguments.parse_args()
    source = ROOT / "benches/kernels/dgemm.f90"
    listing = run_command([options.fortile, "gen", source, "--loops"])
    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "built.so"
        flags = run_command([options.fortile, "build", source, "--auto", "--device", "c:0", "-o", directory]).split()
        run_command(["gfortran", "-shared", "-o", library, "-Wl,-u,dgemm_", *flags])
        print_heading("size", "OpenBLAS, GFLOP/s", "fortile, GFLOP/s", "ratio", "difference")
        for size in options.sizes:
            inputs = create_inputs(listing, dict.fromkeys("mnl", size))
            alpha, a, b, beta, c = inputs[3:]
            time.sleep(0.3)  # OpenBLAS's threads spin for a while after a call.
            fortile_time, results = measure_best_ms(library, "dgemm_", inputs)
            product = timeit.Timer("np.matmul(a, b, out)", globals={**locals(), "np": np, "out": c.copy()})
            peer_time = 1e3 * min(product.repeat(min(20, max(2, int(1e3 / fortile_time))), 1))
            error = compute_difference(
                results[-1:], [np.add(np.multiply(alpha, np.matmul(a, b)), np.multiply(beta, c))]
            )
            rates = [f"{2e-6 * size**3 / ms:.1f}" for ms in (peer_time, fortile_time)]
            print_row([size, *rates, f"{peer_time / fortile_time:.2f}", f"{error:.0e}"])


if __name__ == "__main__":
    main()
