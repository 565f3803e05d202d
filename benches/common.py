"""Shared benchmark utilities: running fortile and printing tables."""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fortile", default=str(ROOT / "target/release/fortile"), help="the binary to measure")
    parser.add_argument("--target", default="opencl", help="opencl, cuda or c")
    return parser


def run_command(command: Sequence[object], timeout: float | None = None) -> str:
    arguments = [str(word) for word in command]
    return subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True, timeout=timeout).stdout


def run_json_report(command: Sequence[object], timeout: float | None = None) -> Any:
    return json.loads(run_command([*command, "--json"], timeout))


def format_parameters(values: dict[str, int]) -> list[str]:
    return [f"-p{name}={value}" for name, value in values.items()]


def measure_wall_seconds(command: Sequence[object], runs: int) -> float:
    """Returns the median wall-clock time of `runs` executions of `command`."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        run_command(command)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(cells)
    print_row("---" for _ in cells)
