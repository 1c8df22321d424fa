"""Matrix products on one core with AVX-512, where OpenBLAS reaches two thirds of an Ice Lake core's peak.

A tile of the result, 8 rows by 3 vectors, is summed in 24 of the 32 registers. The right factor is copied into panels
as wide as a tile, and a group of those stays in the L2 cache while the left factor streams past in strips of 8 rows.
The results are right on any processor, since LLVM splits vectors that are too wide for it.

Numba's cache watches one file for each function, so the intrinsics stay here with their caller.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from spectral_core.arrays import Matrix
from spectral_core.simulation.compiled import compiled

_ROWS, _VECTORS, _VECTOR_BITS = 8, 3, 512
# A group of this many panels, with this many terms of the sum, takes 0.75 MiB. Servers have 1 MiB of L2 or more.
_PANELS, _TERMS = 8, 512
# Rows of a transposed left factor that are copied into strips at once.
_STRIP_ROWS = 2048
# Terms in one turn of the inner loop. With fewer, the processor doesn't fetch far enough ahead.
_UNROLL = 4

# Callers pass one argument fewer than the definition takes.
_intrinsic = cast(Callable[[Any], Callable[..., None]], intrinsic)


@functools.cache
def has_avx512() -> bool:
    """Whether Numba compiles for it, which NUMBA_CPU_NAME=generic turns off."""
    return "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def multiply(a: Matrix, b: Matrix, out: Matrix, *, transpose: bool, scale: float, add: bool, upper: bool) -> None:
    """Write scale·a·b or scale·aᵀ·b to `out`, or add it, or just its upper triangle.

    Nothing is checked: the arrays must be row-major, not empty, of one dtype and of matching shapes.
    """
    width = _VECTORS * _VECTOR_BITS // (8 * out.itemsize)
    terms = _even_share(len(b), _TERMS)
    panels = _scratch(_even_share(-(-out.shape[1] // width), _PANELS), terms, width, out)
    left = _scratch(-(-min(len(out), _STRIP_ROWS) // _ROWS), terms, _ROWS, out) if transpose else a
    _multiply(a, b, out, left, panels, np.empty((_ROWS, width), out.dtype), float(scale), add, upper)


def _even_share(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))


def _scratch(count: int, terms: int, width: int, like: Matrix) -> Matrix:
    """Panels that start on a cache line."""
    raw = np.empty(count * terms * width + 16, like.dtype)
    panels = raw[-raw.ctypes.data % 64 // raw.itemsize :][: count * terms * width].reshape(count, terms, width)
    # The padding is multiplied too, and stray subnormals there would be slow.
    panels[-1] = 0
    return panels


@compiled
def _multiply(
    a: Matrix, b: Matrix, out: Matrix, left: Matrix, panels: Matrix, edge: Matrix, scale: float, add: bool, upper: bool
) -> None:
    """`left` is a itself, or else room for the strips of aᵀ."""
    width = _VECTORS * _VECTOR_BITS // np.finfo(out.dtype).bits
    (rows, columns), (group, held, _) = out.shape, panels.shape
    for top in range(0, rows, _STRIP_ROWS):
        bottom = min(top + _STRIP_ROWS, rows)
        for first in range(0, len(b), held):
            terms, adding = min(held, len(b) - first), add or first > 0
            if left.ndim == 3:
                _pack(a, first, terms, top, bottom, left, _ROWS)
                origin, step = -top * held, held
            else:
                origin, step = first, len(b)
            for low in range(top if upper else 0, columns, group * width):
                high = min(low + group * width, columns)
                _pack(b, first, terms, low, high, panels, width)
                for i in range(top, min(bottom, high) if upper else bottom, _ROWS):
                    for p in range(max(i - low, 0) // width if upper else 0, -((low - high) // width)):
                        j, start = low + p * width, origin + i * step
                        # Each tile fetches an eighth of the next strip.
                        strip = start, step, rows - i, start + (_ROWS + p) * step
                        whole = i + _ROWS <= rows and j + width <= columns and not (upper and j < i + _ROWS)
                        target = (i * columns + j, columns, adding) if whole else (0, width, False)
                        _tile(left, strip, panels, p * held * width, terms, scale, out if whole else edge, target)
                        for r in range(i, i if whole else min(i + _ROWS, rows)):
                            skipped = max(r - j, 0) * upper
                            _merge(out[r, j + skipped : j + width], edge[r - i, skipped:], adding)


@numba.njit(inline="always")
def _merge(total: Matrix, term: Matrix, add: bool) -> None:
    for c in range(len(total)):
        total[c] = total[c] + term[c] if add else term[c]


@numba.njit(inline="always")
def _pack(source: Matrix, first: int, terms: int, low: int, high: int, panels: Matrix, width: int) -> None:
    """Copy source[first : first + terms, low:high] into panels, eight rows at a time to fill whole cache lines."""
    for band in range(0, terms, 8):
        for j in range(low, high, width):
            for k in range(band, min(band + 8, terms)):
                start, place = (first + k) * source.shape[1] + j, (j - low) * panels.shape[1] + k * width
                if j + width <= high:
                    _copy(source, start, panels, place, width)
                else:
                    _copy(source, start, panels, place, high - j)


class _Emitter:
    """Writes LLVM instructions on vectors of one dtype."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.context, self.builder, self.size = context, builder, dtype.bitwidth // 8
        self.vector = ir.VectorType(context.get_value_type(dtype), _VECTOR_BITS // dtype.bitwidth)

    def data(self, kind: Any, array: Any, index: Any) -> Any:
        """A pointer to array.flat[index]."""
        return self.builder.gep(self.context.make_array(kind)(self.context, self.builder, array).data, [index])

    def step(self, pointer: Any, count: Any, stride: Any) -> Any:
        count, stride = (cgutils.intp_t(x) if isinstance(x, int) else x for x in (count, stride))
        return self.builder.gep(pointer, [self.builder.mul(count, stride)])

    def row(self, pointer: Any) -> list[Any]:
        """Pointers to the vectors in one row of a tile."""
        return [self.step(self.builder.bitcast(pointer, self.vector.as_pointer()), j, 1) for j in range(_VECTORS)]

    def spread(self, number: Any) -> Any:
        first = self.builder.insert_element(self.vector(None), number, cgutils.int32_t(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, self.vector.count)(None))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    def prefetch(self, pointer: Any) -> None:
        """Ask for data to be read into L2. An address past the end of an array is harmless."""
        arguments = [self.builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 2, 1))]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        self.builder.call(self.builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind), arguments)


@_intrinsic
def _copy(_: Any, source: Any, start: Any, target: Any, place: Any, count: Any) -> Any:
    """target.flat[place:][:count] = source.flat[start:][:count]. A constant count compiles to a few vector moves."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit = _Emitter(context, builder, source.dtype)
        cgutils.raw_memcpy(
            builder, emit.data(target, *values[2:4]), emit.data(source, *values[:2]), values[4], emit.size
        )

    return numba.void(source, numba.intp, target, numba.intp, numba.intp), generate


@_intrinsic
def _tile(_: Any, left: Any, strip: Any, panels: Any, panel: Any, terms: Any, scale: Any, out: Any, target: Any) -> Any:
    """Multiply a strip by a panel. Places are flat indices.

    `strip` is its place, the step between its rows, how many rows remain, and a place to prefetch from. `target` is
    the tile's place, the step between its rows, and whether to add to what is there.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        emit, index, packed = _Emitter(context, builder, out.dtype), cgutils.intp_t, left.ndim == 3
        start, step, rows, ahead = cgutils.unpack_tuple(builder, values[1])
        place, out_step, add = cgutils.unpack_tuple(builder, values[7])
        first_row, upcoming = emit.data(left, values[0], start), emit.data(left, values[0], ahead)
        right, count, corner = emit.data(panels, *values[2:4]), values[4], emit.data(out, values[6], place)
        if packed:
            factors = [emit.step(first_row, i, 1) for i in range(_ROWS)]
        else:
            # The first row stands in for any past the end.
            present = [builder.select(builder.icmp_signed("<", index(i), rows), step, index(0)) for i in range(_ROWS)]
            factors = [emit.step(first_row, i, stride) for i, stride in enumerate(present)]
        results = [part for i in range(_ROWS) for part in emit.row(emit.step(corner, i, out_step))]
        sums = [cgutils.alloca_once_value(builder, emit.vector(None)) for _ in results]

        def add_term(k: Any) -> None:
            row = emit.row(emit.step(right, k, _VECTORS * emit.vector.count))
            parts = [builder.load(part, align=emit.size) for part in row]
            for i, pointer in enumerate(factors):
                factor = emit.spread(builder.load(emit.step(pointer, k, _ROWS if packed else 1)))
                for part, total in zip(parts, sums[i * _VECTORS : (i + 1) * _VECTORS], strict=True):
                    builder.store(emit.multiply_add(factor, part, builder.load(total)), total)

        def store(adding: bool) -> None:
            for total, result in zip(sums, results, strict=True):
                old = builder.load(result, align=emit.size) if adding else emit.vector(None)
                new = emit.multiply_add(emit.spread(values[5]), builder.load(total), old)
                builder.store(new, result, align=emit.size)

        for result in results:
            emit.prefetch(result)
        unrolled = builder.and_(count, index(-_UNROLL))
        with cgutils.for_range_slice(builder, index(0), unrolled, index(_UNROLL)) as (k, _):
            emit.prefetch(emit.step(upcoming, k, 1))
            for offset in range(_UNROLL):
                add_term(builder.add(k, index(offset)))
        with cgutils.for_range_slice(builder, unrolled, count, index(1)) as (k, _):
            add_term(k)
        with builder.if_else(add) as (then, otherwise):
            with then:
                store(adding=True)
            with otherwise:
                store(adding=False)

    return numba.void(left, strip, panels, numba.intp, numba.intp, out.dtype, out, target), generate
