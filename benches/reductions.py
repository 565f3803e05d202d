"""The bandwidth of a Fortran sum and dot product under a script, with their results checked against numpy."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, create_parser, print_heading, print_row, run_command, run_json_report


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("--size", type=int, default=2**27)
    arguments.add_argument("--bandwidth", type=float, default=3100, help="of the device, in GB/s (default: an H100)")
    options = arguments.parse_args()
    x, y = np.random.default_rng(0).random((2, options.size))

    print_heading("kernel", "device", "elements", "ms", "GB/s", f"share of {options.bandwidth:g} GB/s", "error")
    with tempfile.TemporaryDirectory() as directory:
        inputs, outputs = Path(directory, "in.npz"), Path(directory, "out.npz")
        for kernel, expected in [("total", x.sum()), ("dot", (x * y).sum())]:
            if kernel == "dot":
                np.savez(inputs, x=x, y=y, s=0.0)
            else:
                np.savez(inputs, x=x, s=0.0)
            source = ROOT / "benches/kernels/reductions.f90"
            flags = [source, "--kernel", kernel, "--target", options.target, "--inputs", inputs]
            timing = run_json_report([options.fortile, "bench", *flags])
            run_command([options.fortile, "run", *flags, "--outputs", outputs])
            rate, error = timing["gigabytes_per_second"], abs(np.load(outputs)["s"] / expected - 1)
            figures = [f"{timing['median_ms']:.4f}", f"{rate:.0f}", f"{rate / options.bandwidth:.1%}", f"{error:.0e}"]
            print_row([kernel, timing["device"], options.size, *figures])
            if not error < 1e-12:
                sys.exit(f"{kernel} is wrong")


if __name__ == "__main__":
    main()
