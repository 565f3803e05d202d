"""Products and conjugate gradients as sequences of cuSPARSE and cuBLAS calls, with the scalars on the host.

CuPy holds the arrays. The libraries are called directly, so that its dispatch does not slow them.
"""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import cupy as cp  # type: ignore[import-not-found]
import numpy as np
from cupy_backends.cuda.libs import cublas, cusparse  # type: ignore[import-not-found]

BLAS_HANDLE, SPARSE_HANDLE = c_void_p(cublas.create()), c_void_p(cusparse.create())
INDEX_32, REAL_64, COMPLEX_64 = 2, 1, 5


def loaded(stem: str) -> ctypes.CDLL:
    """The copy of a library that CuPy has loaded."""
    paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return ctypes.CDLL(next(path for path in paths if Path(path).name.startswith(f"{stem}.so")))


BLAS, SPARSE = loaded("libcublas"), loaded("libcusparse")


def checked(status: int) -> None:
    if status:
        raise RuntimeError(f"a library call returned {status}")


def scalar(value: complex) -> Any:
    return (c_double * 2)(value.real, value.imag)


ZERO, ONE = scalar(0), scalar(1)


class Vector:
    def __init__(self, array: Any) -> None:
        self.array, self.size, self.pointer = array, array.size, c_void_p(array.data.ptr)
        self.letter, self.type = ("Z", COMPLEX_64) if array.dtype.kind == "c" else ("D", REAL_64)
        self.described = c_void_p()
        checked(SPARSE.cusparseCreateDnVec(byref(self.described), c_int64(self.size), self.pointer, self.type))

    def blas(self, name: str, *arguments: Any) -> None:
        checked(getattr(BLAS, f"cublas{self.letter}{name}_v2")(BLAS_HANDLE, *arguments))

    def like(self) -> "Vector":
        return Vector(cp.zeros_like(self.array))

    def assign(self, other: "Vector") -> None:
        cp.cuda.runtime.memcpy(self.pointer.value, other.pointer.value, self.array.nbytes, 3)

    def clear(self) -> None:
        cp.cuda.runtime.memset(self.pointer.value, 0, self.array.nbytes)

    def add(self, factor: complex, other: "Vector") -> None:
        self.blas("axpy", self.size, scalar(factor), other.pointer, 1, self.pointer, 1)

    def scale(self, factor: complex) -> None:
        self.blas("scal", self.size, scalar(factor), self.pointer, 1)

    def dot(self, other: "Vector", conjugate: bool = False) -> complex:
        name, result = "dot" if self.letter == "D" else "dotc" if conjugate else "dotu", scalar(0)
        self.blas(name, self.size, self.pointer, 1, other.pointer, 1, result)
        return complex(*result)

    def largest(self) -> float:
        position, value = c_int(), c_double()
        checked(BLAS.cublasIdamax_v2(BLAS_HANDLE, self.size, self.pointer, 1, byref(position)))
        cp.cuda.runtime.memcpy(ctypes.addressof(value), self.array.data.ptr + 8 * (position.value - 1), 8, 2)
        return abs(value.value)

    def times_band(self, diagonal: "Vector") -> None:
        """Scales as SCS does, by a triangular band matrix of no width."""
        self.blas("tbmv", 0, 0, 0, self.size, 0, diagonal.pointer, 1, self.pointer, 1)

    def times_diagonal(self, diagonal: "Vector") -> None:
        size, own = self.size, self.pointer
        checked(BLAS.cublasDdgmm(BLAS_HANDLE, 0, size, 1, own, size, diagonal.pointer, 1, own, size))


class Matrix:
    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts, self.described = parts, c_void_p()
        self.buffer: Any = None
        sizes = [c_int64(int(size)) for size in [*parts["shape"], parts["values"].size]]
        arrays = [c_void_p(parts[name].data.ptr) for name in ["offsets", "columns", "values"]]
        kind = Vector(parts["values"]).type
        checked(SPARSE.cusparseCreateCsr(byref(self.described), *sizes, *arrays, INDEX_32, INDEX_32, 0, kind))

    def multiply(self, x: Vector, y: Vector, accumulate: bool = False) -> None:
        arguments = SPARSE_HANDLE, 0, ONE, self.described, x.described, ONE if accumulate else ZERO, y.described
        if self.buffer is None:
            size = c_size_t()
            checked(SPARSE.cusparseSpMV_bufferSize(*arguments, x.type, 0, byref(size)))
            self.buffer = cp.cuda.alloc(size.value + 8)
        checked(SPARSE.cusparseSpMV(*arguments, x.type, 0, c_void_p(self.buffer.ptr)))


def conjugate_gradients(a: Matrix, b: Vector, tolerance: float) -> Callable[[], tuple[Any, int]]:
    x, r, p, q = (b.like() for _ in range(4))

    def solve() -> tuple[Any, int]:
        x.clear()
        r.assign(b)
        p.assign(b)
        rho, goal, iterations = r.dot(r), tolerance**2 * r.dot(r, conjugate=True).real, 0
        while True:
            a.multiply(p, q)
            alpha = rho / p.dot(q)
            x.add(alpha, p)
            r.add(-alpha, q)
            previous, rho, iterations = rho, r.dot(r), iterations + 1
            if not (rho if r.letter == "D" else r.dot(r, conjugate=True)).real >= goal:
                return x.array, iterations
            p.scale(rho / previous)
            p.add(1, r)

    return solve


class Kkt:
    """The calls of SCS's indirect solver, with the transpose of A stored."""

    def __init__(self, matrices: list[Matrix], diagonals: list[Any], times: Callable[[Vector, Vector], None]) -> None:
        """The matrices are A, its transpose and all of P; the diagonals are R_x, 1 / R_y and the preconditioner."""
        (self.a, self.a_transposed, self.p), self.times = matrices, times
        self.r_x, self.inverse_r_y, self.preconditioner = map(Vector, diagonals)
        self.both = cp.empty(self.r_x.size + self.inverse_r_y.size)
        self.x, self.y = Vector(self.both[: self.r_x.size]), Vector(self.both[self.r_x.size :])
        self.middle, self.work = self.y.like(), [self.x.like() for _ in range(4)]

    def apply(self, v: Vector, result: Vector) -> None:
        self.middle.clear()
        result.assign(v)
        self.times(result, self.r_x)
        self.p.multiply(v, result, accumulate=True)
        self.a.multiply(v, self.middle, accumulate=True)
        self.times(self.middle, self.inverse_r_y)
        self.a_transposed.multiply(self.middle, result, accumulate=True)

    def solve(self, both: np.ndarray, tolerance: float) -> int:
        x, y, (r, z, p, q) = self.x, self.y, self.work
        self.both.set(both)
        self.middle.assign(y)
        self.times(self.middle, self.inverse_r_y)
        self.a_transposed.multiply(self.middle, x, accumulate=True)
        r.assign(x)
        x.clear()
        rho, iterations = 0j, 0
        while r.largest() >= tolerance:
            z.assign(r)
            self.times(z, self.preconditioner)
            previous, rho = rho, r.dot(z)
            p.scale(rho / previous if iterations else 0)
            p.add(1, z)
            self.apply(p, q)
            alpha, iterations = rho / p.dot(q), iterations + 1
            x.add(alpha, p)
            r.add(-alpha, q)
        y.scale(-1)
        self.a.multiply(x, y, accumulate=True)
        self.times(y, self.inverse_r_y)
        self.both.get(out=both)
        return iterations
