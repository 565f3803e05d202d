"""`--auto` on application kernels, as a fraction of the device's limit.

Each file states its `sizes`, `least bytes` and `flops` in comments, the last two as sums of products of the sizes.
"""

import ast
import re
import statistics
from pathlib import Path

from common import ROOT, create_parser, format_parameters, print_heading, print_row, run_json_report


def read_annotation(text: str, label: str) -> str:
    match = re.search(rf"^! {label}: (.*)$", text, re.MULTILINE)
    if not match:
        raise SystemExit(f"no comment states the {label}")
    return match[1]


def evaluate_formula(formula: ast.expr, sizes: dict[str, int]) -> int:
    match formula:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name):
            return sizes[name]
        case ast.BinOp(left, ast.Add(), right):
            return evaluate_formula(left, sizes) + evaluate_formula(right, sizes)
        case ast.BinOp(left, ast.Mult(), right):
            return evaluate_formula(left, sizes) * evaluate_formula(right, sizes)
    raise SystemExit(f"not a sum of products: {ast.unparse(formula)}")


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("files", nargs="*", type=Path, help="default: benches/kernels/applications")
    arguments.add_argument("--bandwidth", type=float, default=3.1e12, help="bytes/s (default: an H100)")
    arguments.add_argument("--flop-rate", type=float, default=33e12, help="flop/s (default: an H100)")
    options = arguments.parse_args()

    efficiencies, device = [], ""
    print_heading("kernel", "ms", "floor, ms", "share", "launches")
    for path in options.files or sorted((ROOT / "benches/kernels/applications").glob("*.f90")):
        text = path.read_text()
        sizes = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", read_annotation(text, "sizes"))}
        min_bytes, flops = (
            evaluate_formula(ast.parse(read_annotation(text, key), mode="eval").body, sizes)
            for key in ("least bytes", "flops")
        )
        lower_bound_ms = 1e3 * max(min_bytes / options.bandwidth, flops / options.flop_rate)
        timing = run_json_report(
            [options.fortile, "bench", path, "--auto", "--target", options.target, *format_parameters(sizes)]
        )
        efficiencies.append(lower_bound_ms / timing["median_ms"])
        device = timing["device"]
        print_row(
            [
                path.stem,
                f"{timing['median_ms']:.3g}",
                f"{lower_bound_ms:.3g}",
                f"{efficiencies[-1]:.1%}",
                timing["launches"],
            ]
        )
    print(f"\n{len(efficiencies)} kernels on {device}: geometric mean {statistics.geometric_mean(efficiencies):.3f}")


if __name__ == "__main__":
    main()
