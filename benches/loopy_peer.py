"""Times loopy on a Fortran file with a `!$loopy` block. Runs in a Python that has loopy, and prints seconds.

Without sizes: parsing, transforms and code generation, in process, after imports and a warm-up, with caches off.
With sizes (`m=4096 ...`): the kernel, on the first GPU if there is one, with random data on the device.
"""

import importlib
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["LOOPY_NO_CACHE"] = "1"
warnings.simplefilter("ignore")
lp: Any = importlib.import_module("loopy")


def median_seconds(job: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 6 and (len(times) < 2 or sum(times) < 20):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def kernel_seconds(program: Any, sizes: dict[str, int]) -> float:
    cl, arrays, symbolic, np = map(importlib.import_module, ["pyopencl", "pyopencl.array", "pymbolic", "numpy"])
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([max(devices, key=lambda device: device.type & cl.device_type.GPU)]))
    data = {}
    for argument in program.default_entrypoint.args:
        if isinstance(argument, lp.ArrayArg):
            values = np.random.default_rng(0).random(symbolic.evaluate(argument.shape, sizes))
            data[argument.name] = arrays.to_device(queue, np.asfortranarray(values, argument.dtype.numpy_dtype))
    executor = program.executor(queue.context)
    return median_seconds(lambda: executor(queue, **data, **sizes)[0].wait())


def main() -> None:
    source = Path(sys.argv[1]).read_text()
    sizes = {name: int(value) for name, value in (word.split("=") for word in sys.argv[2:])}
    if sizes:
        print(kernel_seconds(lp.parse_transformed_fortran(source), sizes))
    else:
        print(median_seconds(lambda: lp.generate_code_v2(lp.parse_transformed_fortran(source)).device_code()))


if __name__ == "__main__":
    main()
