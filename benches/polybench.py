"""`--auto` on your own copy of PolyBench/Fortran, compared with a table of another compiler's times.

The table is tab-separated, with the columns `kernel`, `sizes` (as in `n=2000,tsteps=20`) and one of milliseconds.
"""

import csv
import html
import math
import statistics
import subprocess
import sys
from pathlib import Path

from common import create_parser, format_parameters, measure_wall_seconds, print_heading, print_row, run_json_report


def get_source_flags(directory: Path, name: str) -> list[object]:
    """Copies differ in whether the kernel has a file of its own."""
    program = next(directory.rglob(f"{name}.F90"))
    kernel_file = program.with_name("kernel.F90")
    return [kernel_file if kernel_file.exists() else program, "-I", directory / "utilities", "--auto"]


def plot(speedups: dict[str, float], label: str) -> str:
    """Bars on a logarithmic axis, as SVG."""
    low, high = math.floor(math.log10(min(*speedups.values(), 0.9))), math.ceil(math.log10(max(*speedups.values(), 2)))
    bottom = 20 + 18 * len(speedups)

    def x(value: float) -> float:
        return round(130 + 480 * (math.log10(value) - low) / (high - low), 1)

    parts = [f'<rect width="680" height="{bottom + 50}" fill="white"/>']
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(10**power)} 14V{bottom}" stroke="{"#ddd" if power else "#333"}"/>')
        parts.append(f'<text x="{x(10**power)}" y="{bottom + 16}" text-anchor="middle">{10**power:g}x</text>')
    for position, (name, value) in enumerate(sorted(speedups.items(), key=lambda item: -item[1])):
        y, (left, right) = 20 + 18 * position, sorted([x(1), x(value)])
        color = "#2a6fb0" if value >= 1 else "#c4502c"
        parts.append(f'<text x="120" y="{y + 11}" text-anchor="end">{html.escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="13" fill="{color}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 11}">{value:.1f}</text>')
    parts.append(f'<text x="370" y="{bottom + 38}" text-anchor="middle">{html.escape(label)}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 {bottom + 50}" font-family="sans-serif"'
    return "\n".join([f'{opening} font-size="12">', *parts, "</svg>\n"])


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("directory", type=Path, help="the root of PolyBench/Fortran 1.0")
    arguments.add_argument("table", type=Path, help="the sizes and the baseline")
    arguments.add_argument("kernels", nargs="*", help="only these")
    arguments.add_argument("--column", default="ppcg_best_ms", help="the baseline's column")
    arguments.add_argument("--check", type=int, metavar="SIZE", help="also check results, with sizes up to this")
    arguments.add_argument("--timeout", type=float, default=120, help="seconds for each command")
    arguments.add_argument("--plot", type=Path, metavar="FILE.svg")
    options = arguments.parse_intermixed_args()
    with options.table.open(newline="", encoding="utf-8-sig") as file:
        entries = list(csv.DictReader(file, delimiter="\t"))

    speedups, scheduling, failures, device = {}, [], [], ""
    print_heading("kernel", "sizes", "baseline, ms", "fortile, ms", "speed-up", "launches", "compile, s")
    for entry in entries:
        name, baseline = entry["kernel"], float(entry[options.column])
        if options.kernels and name not in options.kernels:
            continue
        sizes = {key: int(value) for key, value in (pair.split("=") for pair in entry["sizes"].split(","))}
        flags = [*get_source_flags(options.directory, name), "--target", options.target]
        try:
            timing = run_json_report([options.fortile, "bench", *flags, *format_parameters(sizes)], options.timeout)
            scheduling.append(measure_wall_seconds([options.fortile, "gen", *flags], runs=1))
            if options.check:
                capped = {key: min(value, options.check) for key, value in sizes.items()}
                run_json_report([options.fortile, "check", *flags, *format_parameters(capped)], options.timeout)
        except subprocess.SubprocessError as error:
            failures.append(name)
            cause = f"exit {error.returncode}" if isinstance(error, subprocess.CalledProcessError) else "timed out"
            print_row([name, entry["sizes"], baseline, f"FAILED: {cause}", "", "", ""])
            continue
        speedups[name], device = baseline / timing["median_ms"], timing["device"]
        figures = [f"{timing['median_ms']:.4g}", f"{speedups[name]:.2f}", timing["launches"], f"{scheduling[-1]:.2f}"]
        print_row([name, entry["sizes"], baseline, *figures])

    if speedups:
        mean, worst = statistics.geometric_mean(speedups.values()), min(speedups, key=lambda name: speedups[name])
        print(
            f"\n{len(speedups)} kernels on {device}: geometric mean {mean:.2f}, worst {speedups[worst]:.2f} ({worst})"
        )
        print(f"compile time: median {statistics.median(scheduling):.2f} s, worst {max(scheduling):.2f} s")
        if options.plot:
            options.plot.write_text(plot(speedups, f"speed-up over {options.column} on {device}"))
    if failures:
        sys.exit(f"failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
