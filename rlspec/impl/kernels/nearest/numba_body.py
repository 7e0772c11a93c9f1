"""A k-d tree with sixteen children a node, which a search measures all at once.

order   the indices of the live points, in the tree's order
leaves  [leaf, D + 1, 16]: the coordinates and the fitness of sixteen points
boxes   [node, 2 D + 1, 16]: the lower and upper bounds and the best fitness of sixteen children
starts  where each level begins in `boxes`, from the leaves' parents up to the root

Child c of a level's node n is number 16 n + c of the level below. An empty place has a fitness of -inf.
"""

# Numba's decorators and its lanes have no static types.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"

import math

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from rlspec.impl.kernels.simd import WIDTH, spread, where
from rlspec.impl.kernels.simd_across import clipped, get, inlined, numbered, put

compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def build(points, fitness, sort):
    count, dimensions = 0, points.shape[1]
    order = np.empty(len(points), np.int64)
    for index in range(len(points)):
        live = fitness[index] > -math.inf
        for axis in range(dimensions):
            live &= math.isfinite(points[index, axis])
        order[count] = index
        count += live
    order = order[:count]
    if sort:
        _arrange(points, order)

    leaves = np.zeros((max(_parents(count), 1), dimensions + 1, WIDTH))
    for at in range(len(leaves) * WIDTH):
        # An empty place repeats the last point, so that it widens no box.
        for axis in range(dimensions if count else 0):
            leaves[at // WIDTH, axis, at % WIDTH] = points[order[min(at, count - 1)], axis]
        leaves[at // WIDTH, dimensions, at % WIDTH] = fitness[order[at]] if at < count else -math.inf

    levels, starts, size = 0, np.zeros(WIDTH + 1, np.int64), len(leaves)
    while size > 1:
        levels, size = levels + 1, _parents(size)
        starts[levels] = starts[levels - 1] + size
    boxes, below = np.empty((starts[levels], 2 * dimensions + 1, WIDTH)), leaves
    for level in range(levels):
        above = boxes[starts[level] : starts[level + 1]]
        _enclose(above, below, dimensions)
        below = above
    return order, leaves, boxes, starts[:levels]


@inlined
def _parents(children):
    return (children + WIDTH - 1) // WIDTH


@inlined
def _enclose(above, below, dimensions):
    """Fill one level's boxes. A leaf's coordinates serve as both its lower and its upper bounds."""
    skipped = above.shape[1] - below.shape[1]
    for child in range(len(above) * WIDTH):
        for row in range(above.shape[1]):
            lower = row < dimensions
            bound = math.inf if lower else -math.inf
            for lane in range(WIDTH if child < len(below) else 0):
                x = below[child, row if lower else row - skipped, lane]
                bound = min(bound, x) if lower else max(bound, x)
            above[child // WIDTH, row, child % WIDTH] = bound


@inlined
def _arrange(points, order):
    """Halve each span along its widest axis, cutting only between whole nodes."""
    keys, spans, top = np.empty(len(order)), np.empty((128, 2), np.int64), 1
    spans[0, 0], spans[0, 1] = 0, len(order)
    while top and points.shape[1]:
        top -= 1
        start, stop = spans[top, 0], spans[top, 1]
        if stop - start <= WIDTH:
            continue
        unit, widest, width = WIDTH, 0, 0.0
        while unit * WIDTH < stop - start:
            unit *= WIDTH
        for axis in range(points.shape[1]):
            low, high = math.inf, -math.inf
            # A sample will do: the choice affects only the speed.
            for at in range(start, stop, 1 + (stop - start) // 64):
                low, high = min(low, points[order[at], axis]), max(high, points[order[at], axis])
            if high - low > width:
                widest, width = axis, high - low
        for at in range(start, stop):
            keys[at] = points[order[at], widest]
        middle = start + (stop - start + unit - 1) // unit // 2 * unit
        _select(keys, order, start, stop, middle)
        spans[top, 1], spans[top + 1, 0], spans[top + 1, 1] = middle, middle, stop
        top += 2


@inlined
def _select(keys, order, start, stop, middle):
    """Quickselect. Pivots are pseudo-random, so that no orderly input takes quadratic time."""
    state = start + 1
    while start < middle < stop:
        state = state * 48271 % 2147483647
        pivot = keys[start + state % (stop - start)]
        cut = _partition(keys, order, start, stop, pivot, False)
        if cut == start:
            cut = _partition(keys, order, start, stop, pivot, True)
            if cut >= middle:
                return
        start, stop = (cut, stop) if cut <= middle else (start, cut)


@inlined
def _partition(keys, order, start, stop, pivot, inclusive):
    """Lomuto's, with no branch to mispredict."""
    cut = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(stop)):
        key, index = keys[at], order[at]
        keys[at], order[at] = keys[cut], order[cut]
        keys[cut], order[cut] = key, index
        cut += np.uint64(key <= pivot if inclusive else key < pivot)
    return np.int64(cut)


@compiled
def closest(tree, queries, indices, first, end):
    squares, path = np.empty(1), _path()
    for query in range(first, end):
        indices[query] = _search(tree, queries, query, 0.0, squares, path, True)


@compiled
def novelty(tree, points, fitness, k, scores, first, end):
    """In the tree's own order, in which neighbouring searches share their cache lines."""
    squares, path = np.empty(k + 1), _path()
    for at in range(first, end):
        query, total, found = tree[0][at], 0.0, 0
        _search(tree, points, query, fitness[query], squares, path, False)
        # Each is its own nearest rival.
        while found < k and squares[found + 1] < math.inf:
            total, found = total + math.sqrt(squares[found + 1]), found + 1
        scores[query] = total / found if found else math.inf


@inlined
def _path():
    """For each level, the squared distances of the children that are yet to be visited."""
    return np.empty((WIDTH + 1, WIDTH))


@inlined
def _search(tree, queries, query, least, squares, path, ties):
    """Fill `squares` with the least squared distances to points of fitness >= `least`, padded with +inf.

    With `ties`, and room for one, it returns the lowest index among the nearest, or -1.
    """
    order, leaves, boxes, starts = tree
    lanes, dimensions = numbered(np.float64), queries.shape[1]
    for place in range(len(squares)):
        squares[place] = math.inf
    level, node, reach, winner = len(starts), 0, math.inf, -1
    while True:
        gaps = spread(0.0)
        if level:
            row = (starts[level - 1] + node) * (2 * dimensions + 1)
            for axis in range(dimensions):
                x = queries[query, axis]
                gap = clipped(spread(x), get(boxes, row + axis), get(boxes, row + dimensions + axis)) - x
                gaps = gaps + gap * gap
            best = get(boxes, row + 2 * dimensions)
        else:
            row = node * (dimensions + 1)
            for axis in range(dimensions):
                gap = get(leaves, row + axis) - queries[query, axis]
                gaps = gaps + gap * gap
            best = get(leaves, row + dimensions)
        # A NaN query is infinitely far from everything.
        gaps = where(least > best, math.inf, where(gaps == gaps, gaps, math.inf))

        # Take the nearest child that is left, climbing while there is none within reach.
        while True:
            square = _lowest(gaps)
            if not (square < reach or (ties and square == reach and square < math.inf)):
                if level == len(starts):
                    return winner
                level, node = level + 1, node // WIDTH
                gaps = get(path, level)
                continue
            lane = _first_true(gaps == square)
            gaps, child = where(lanes == lane, math.inf, gaps), node * WIDTH + lane
            if level:
                put(path, level, gaps)
                level, node = level - 1, child
                break
            if ties and (square < reach or order[child] < winner):
                winner = order[child]
            place = len(squares) - 1
            while place and squares[place - 1] > square:
                squares[place] = squares[place - 1]
                place -= 1
            squares[place] = square
            reach = squares[len(squares) - 1]


@intrinsic
def _lowest(typing, lanes):
    """The least lane. None may be NaN."""

    def generate(context, builder, signature, arguments):
        kind = ir.FunctionType(ir.DoubleType(), [arguments[0].type])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fmin.v{WIDTH}f64")
        return builder.call(reduce, arguments, fastmath=["nnan", "nsz"])

    return types.float64(lanes), generate


@intrinsic
def _first_true(typing, mask):
    def generate(context, builder, signature, arguments):
        bits = builder.bitcast(arguments[0], ir.IntType(WIDTH))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

    return types.int64(mask), generate
