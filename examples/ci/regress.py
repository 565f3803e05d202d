#!/usr/bin/env python3
"""Checks kernels against their Fortran and compares their times with stored timings.

Each line of KERNELS holds the files and flags of one `fortile bench` command. The report is JSON on standard output.
The exit status is 1 when a kernel is wrong, refused, or slower than its stored time by more than the tolerance.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path


def run_fortile(command: str, line: str) -> tuple[int, str]:
    """The exit status, and the report or else the error."""
    process = subprocess.run(
        ["fortile", command, "--json", *shlex.split(line)], capture_output=True, text=True, check=False
    )
    return process.returncode, process.stdout or process.stderr


def check_kernel(line: str, stored: dict[str, dict[str, float]], tolerance: float, update: bool) -> dict[str, object]:
    for command in ("check", "bench"):
        status, text = run_fortile(command, line)
        if status != 0:
            return {"kernel": line, "verdict": "wrong" if status == 1 else "failed", "details": text}
    timing = json.loads(text)
    # Times of different devices are not comparable.
    times = stored.setdefault(f"{timing['device']} ({timing['target']})", {})
    stored_ms, median_ms = times.get(line), timing["median_ms"]
    if update:
        times[line] = median_ms
    is_slow = stored_ms is not None and median_ms > stored_ms * (1 + tolerance)
    verdict = "ok" if update else "not stored" if stored_ms is None else "slow" if is_slow else "ok"
    return {"kernel": line, "verdict": verdict, "median_ms": median_ms, "stored_ms": stored_ms}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", type=Path)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--tolerance", type=float, default=0.1, help="0.1 allows 10%% more time")
    parser.add_argument("--update", action="store_true", help="store the times of this run")
    options = parser.parse_args()
    stored = json.loads(options.timings.read_text()) if options.timings.exists() else {}
    lines = [line.strip() for line in options.kernels.read_text(encoding="utf-8-sig").splitlines()]
    report = [
        check_kernel(line, stored, options.tolerance, options.update) for line in lines if shlex.split(line, True)
    ]
    if options.update:
        temporary_path = options.timings.with_name(options.timings.name + ".new")
        temporary_path.write_text(json.dumps(stored, indent=2) + "\n")
        temporary_path.replace(options.timings)
    print(json.dumps(report, indent=2))
    return int(not report or any(entry["verdict"] != "ok" for entry in report))


if __name__ == "__main__":
    sys.exit(main())
