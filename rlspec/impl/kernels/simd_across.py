"""Operations across the lanes of `simd`, and between lanes and single numbers."""

# Numba's decorators and LLVM's values have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from rlspec.impl.kernels.simd import WIDTH, Lanes, Mask, ahead, where

inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
_INDEX = ir.IntType(32)
_LINE = 64


@intrinsic
def pointer(typing, address, like):
    """The numbers at `address`, typed as the lanes `like`, to be indexed one at a time."""

    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(like.dtype)(types.int64, like), generate


@inlined
def vectors(count, dtype):
    """Zeroed room for at least `count` vectors, in whole tiles of sixteen, that starts on a cache line."""
    size = (count + WIDTH - 1) // WIDTH * WIDTH * WIDTH
    room = np.zeros(size + _LINE, dtype)
    skip = -np.int64(room.ctypes.data) % _LINE // room.itemsize
    return room[skip : skip + size].reshape(-1, WIDTH)


@intrinsic
def get(typing, array, index):
    """A row of an array from `vectors`. Bytes come back as a mask."""
    is_mask = array.dtype == types.uint8

    def generate(context, builder, signature, arguments):
        row = builder.load(_row(context, builder, array, *arguments), align=1)
        return builder.icmp_unsigned("!=", row, row.type(None)) if is_mask else row

    return (Mask if is_mask else Lanes(array.dtype))(array, types.int64), generate


@intrinsic
def put(typing, array, index, lanes):
    def generate(context, builder, signature, arguments):
        builder.store(arguments[2], _row(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), generate


@intrinsic
def doubled(typing, lanes):
    """In float64."""

    def generate(context, builder, signature, arguments):
        wide = context.get_value_type(signature.return_type)
        return arguments[0] if lanes.dtype == types.float64 else builder.fpext(arguments[0], wide)

    return Lanes(types.float64)(lanes), generate


@intrinsic
def numbered(typing, real):
    """0 to 15."""

    def generate(context, builder, signature, arguments):
        return context.get_value_type(signature.return_type)([float(lane) for lane in range(WIDTH)])

    return Lanes(real.dtype)(real), generate


@inlined
def clipped(lanes, low, high):
    """NaN stays NaN."""
    lanes = where(low > lanes, low, lanes)
    return where(lanes > high, high, lanes)


@inlined
def larger(lanes, others):
    """`lanes` where either is NaN."""
    return where(others > lanes, others, lanes)


@inlined
def total(lanes):
    lanes = lanes + ahead(lanes, lanes, 8)
    lanes = lanes + ahead(lanes, lanes, 4)
    lanes = lanes + ahead(lanes, lanes, 2)
    return _first_lane(lanes + ahead(lanes, lanes, 1))


@inlined
def largest(lanes):
    lanes = larger(lanes, ahead(lanes, lanes, 8))
    lanes = larger(lanes, ahead(lanes, lanes, 4))
    lanes = larger(lanes, ahead(lanes, lanes, 2))
    return _first_lane(larger(lanes, ahead(lanes, lanes, 1)))


@intrinsic
def _first_lane(typing, lanes):
    return lanes.dtype(lanes), lambda context, builder, _, x: builder.extract_element(x[0], _INDEX(0))


@intrinsic
def transpose(typing, array, index):
    """Transpose, in place, sixteen rows of an array from `vectors`."""

    def generate(context, builder, signature, arguments):
        start = _row(context, builder, array, *arguments)
        places = [builder.gep(start, [_INDEX(row)]) for row in range(WIDTH)]
        rows, half = [builder.load(place, align=1) for place in places], WIDTH // 2
        halves = [
            ir.VectorType(_INDEX, WIDTH)([first + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)])
            for first in (0, half)
        ]
        # Each perfect shuffle rotates the eight bits of (row, lane) by one.
        for _ in range(4):
            rows = [builder.shuffle_vector(rows[k], rows[k + half], x) for k in range(half) for x in halves]
        for row, place in zip(rows, places, strict=True):
            builder.store(row, place, align=1)

    return types.void(array, types.int64), generate


def _row(context, builder, kind, array, index):
    vector = ir.VectorType(context.get_data_type(kind.dtype), WIDTH)
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])
