"""The speed of the matrix products in double precision, and their results against numpy at uneven sizes."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, create_parser, format_parameters, print_heading, print_row, run_command, run_json_report


def relative_error(command: list[object], m: int, n: int, k: int) -> float:
    rng = np.random.default_rng(0)
    a, b, c = (np.asfortranarray(rng.uniform(-1, 1, shape)) for shape in [(m, k), (k, n), (m, n)])
    with tempfile.TemporaryDirectory() as directory:
        inputs, outputs = Path(directory, "in.npz"), Path(directory, "out.npz")
        np.savez(inputs, a=a, b=b, c=c)
        run_command([*command, "--inputs", inputs, "--outputs", outputs])
        expected = c + a @ b
        return float(np.abs(np.load(outputs)["c"] - expected).max() / np.abs(expected).max())


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("--size", type=int, default=4096)
    arguments.add_argument("--loopy", metavar="PYTHON", help="a Python that has loopy[fortran] and pyopencl")
    options = arguments.parse_args()
    size, target = options.size, ["--target", options.target]
    sizes, uneven = dict.fromkeys("mnl", size), (size - 3, size + 3, size - 95)

    def rate(seconds: float) -> str:
        return f"{2 * size**3 / seconds / 1e12:.3f}"

    print_heading("kernel", "compiler", "device", f"TFLOP/s at {size} cubed", f"error at {uneven}")
    for name in ["examples/matmul.f90", "benches/kernels/tiles.f90"]:
        timing = run_json_report([options.fortile, "bench", ROOT / name, *target, *format_parameters(sizes)])
        error = relative_error([options.fortile, "run", ROOT / name, *target], *uneven)
        print_row([name, "fortile", timing["device"], rate(timing["median_ms"] / 1e3), f"{error:.1e}"])
        if not error < 1e-13:
            sys.exit(f"{name} is wrong")
    if options.loopy:
        words = [f"{name}={value}" for name, value in sizes.items()]
        seconds = run_command(
            [options.loopy, ROOT / "benches/loopy_peer.py", ROOT / "benches/kernels/tiles.f90", *words]
        )
        print_row(["benches/kernels/tiles.f90", "loopy", timing["device"], rate(float(seconds)), ""])


if __name__ == "__main__":
    main()
