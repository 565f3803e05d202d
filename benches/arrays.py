"""Array expressions compared with PyTorch and PyOpenCL, in microseconds for each call including synchronization.

Build first: cargo build --release --bins --examples. A peer that is not installed leaves its column empty.
"""

import argparse
import importlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

from common import ROOT, format_parameters, print_heading, print_row, run_command, run_json_report

Times = dict[str, float]


def median_us(call: Callable[[], object], wait: Callable[[], object]) -> float:
    for _ in range(3):
        call()
    wait()
    samples: list[float] = []
    start_time = time.perf_counter()
    while len(samples) < 5 or time.perf_counter() - start_time < 0.3:
        start = time.perf_counter()
        call()
        wait()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1e6


def torch_times(torch: Any, size: int) -> Times:
    """The faster of eager and compiled, for each case."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    times: Times = {}

    def measure(name: str, function: Callable[..., object], *arguments: object, compiled: bool = True) -> None:
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        times[name] = median_us(lambda: function(*arguments), wait)
        if compiled:
            fused = torch.compile(function, dynamic=False)
            times[name] = min(times[name], median_us(lambda: fused(*arguments), wait))

    def create_random(*shape: int) -> Any:
        return torch.rand(*shape, dtype=torch.float64, device=device)

    for label, n in [("large", 1 << size), ("1000", 1000)]:
        x, y = create_random(n), create_random(n)
        measure(f"5x+6y, {label}", lambda x, y: 5 * x + 6 * y, x, y)
        measure(f"sum((x-y)^2), {label}", lambda x, y: ((x - y) ** 2).sum(), x, y)
        measure(f"sum, {label}", torch.sum, x, compiled=False)
        measure(f"dot, {label}", torch.dot, x, y, compiled=False)
        measure(f"scan, {label}", torch.cumsum, x, 0, compiled=False)
        measure(f"random, {label}", create_random, n, compiled=False)

    columns = 1 << (size // 2)
    rows = (1 << size) // columns
    a, left, right = (
        create_random(rows, columns),
        create_random(columns // 2, columns // 2),
        create_random(columns // 2, columns // 2),
    )
    measure("gemv, along rows", torch.mv, a, create_random(columns), compiled=False)
    measure("gemv, along columns", torch.mv, a.T, create_random(rows), compiled=False)
    measure("gemm", torch.mm, left, right, compiled=False)
    measure("gemm, transposed with an epilogue", lambda a, b: (a.T @ b + a).clamp(min=0), left, right)
    f, g = a.float(), create_random(columns, rows).float()
    measure("f32 row sums", lambda f: f.sum(1), f)
    measure("f32 column maxima", lambda f: f.amax(0), f)
    measure("f32 column sums, 64 columns", lambda f: f.sum(0), f.view(-1, 64))
    measure("f32 row sums, 8 rows", lambda f: f.sum(1), f.view(8, -1))
    measure("f32 row norms, 4 columns", lambda f: (f**2).sum(1).sqrt(), f.view(-1, 4))
    measure("f32 softmax", lambda f: f.softmax(1), f)
    measure("f32 a + b.T", lambda f, g: f + g.T, f, g)
    measure("f32 strided tanh", lambda f: f.tanh(), f[::2, 1::2])
    measure("f32 argmax", lambda f: f.argmax(), f)
    measure("u8 threshold", lambda b: torch.where(b > 100, b, 0), (f * 255).to(torch.uint8))
    measure("i16 sum in i32", lambda s: s.sum(dtype=torch.int32), (f * 999).to(torch.int16))
    return times


def pyopencl_times(cl: Any, size: int) -> Times:
    arrays, tools, clrandom = (importlib.import_module(f"pyopencl.{name}") for name in ["array", "tools", "clrandom"])
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))]))
    pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
    generator = clrandom.PhiloxGenerator(queue.context)

    def create_random(n: int) -> Any:
        return generator.uniform(queue, n, "float64", allocator=pool)

    def vectors(label: str, n: int) -> Times:
        x, y = create_random(n), create_random(n)
        cases: dict[str, Callable[[], object]] = {
            "5x+6y": lambda: 5 * x + 6 * y,
            "sum((x-y)^2)": lambda: arrays.sum((x - y) ** 2),
            "sum": lambda: arrays.sum(x),
            "dot": lambda: arrays.dot(x, y),
            "scan": lambda: arrays.cumsum(x),
            "random": lambda: create_random(n),
        }
        return {f"{name}, {label}": median_us(call, queue.finish) for name, call in cases.items()}

    return vectors("large", 1 << size) | vectors("1000", 1000)


def measure_peer(name: str, measure: Callable[[Any, int], Times], size: int) -> Times:
    try:
        module = importlib.import_module(name)
    except ImportError:
        print(f"{name} is not installed\n")
        return {}
    return measure(module, size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=str(ROOT / "target/release/examples/array_speed"))
    parser.add_argument("--fortile", default=str(ROOT / "target/release/fortile"))
    parser.add_argument(
        "--size", type=int, default=27, help="the base-2 logarithm of the element count of large arrays"
    )
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache_directory:
        # With empty caches, a first evaluation includes the whole compilation.
        os.environ.update(FORTILE_CACHE_DIR=cache_directory, CUDA_CACHE_DISABLE="1")
        results = [json.loads(line) for line in run_command([options.binary, "--size", options.size]).splitlines()]
        del os.environ["CUDA_CACHE_DISABLE"]
    measures = [] if options.alone else [("torch", torch_times), ("pyopencl", pyopencl_times)]
    peers = {name: measure_peer(name, measure, options.size) for name, measure in measures}
    print_heading("expression", "fortile", "on the host", "GB/s", "first call, ms", *peers)
    for case in results:
        figures = [case["us"], case["host_us"], case["bytes"] / case["us"] / 1e3, case["first_us"] / 1e3]
        others = [f"{times[case['name']]:.1f}" if case["name"] in times else "" for times in peers.values()]
        print_row([case["name"], *(f"{value:.1f}" for value in figures), *others])
    for name, times in peers.items():
        for label in ["large", "1000"]:
            ratios = [times[case["name"]] / case["us"] for case in results if times and case["name"].endswith(label)]
            if ratios:
                print(f"\n{label}: {statistics.geometric_mean(ratios):.2f} times as fast as {name}, in geometric mean")
    sizes = format_parameters(dict.fromkeys("mnl", 1 << (options.size // 2 - 1)))
    timing = run_json_report([options.fortile, "bench", ROOT / "benches/kernels/dgemm.f90", "--auto", *sizes])
    print(f"\ngemm from Fortran with --auto: {timing['median_ms'] * 1e3:.1f} on {timing['device']}")


if __name__ == "__main__":
    main()
