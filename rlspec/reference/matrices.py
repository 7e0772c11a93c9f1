"""Small dense linear algebra, on numpy arrays whose entries are Scalars."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlspec import arithmetic as nx
from rlspec.arithmetic import Matrix, Number, Vector

type Table = NDArray[Any]


def table(entries: Any) -> Table:
    """Nested lists as an array, for `@` and `.T`. A Scalar factor goes on its right."""
    return np.array(nx.each(nx.constant, entries), dtype=object)


def midpoints(entries: Any) -> Table:
    """The nearest floats, for estimates that a result's correctness does not rest on."""
    return np.array(nx.each(lambda x: float(nx.constant(x).midpoint()), entries))


def bare(x: Number) -> Number:
    """The midpoint of `x`, without its error bound."""
    return nx.constant(nx.constant(x).midpoint())


def fixed_point(matrix: Matrix, offset: Vector) -> list[Number]:
    """`nx.fixed_point` for a matrix of any size of entry, whose own errors then count in the bound."""
    solution = [bare(x) for x in nx.fixed_point(matrix, offset)]
    images = [nx.dot(row, solution) for row in matrix]
    return nx.fixed_point(matrix, [b + (image - image) for b, image in zip(offset, images, strict=True)])


def solve(matrix: Table, right: Table) -> Table:
    """The X with matrix X = right, for a positive definite matrix."""
    scale = bare(matrix.trace())
    shifted = (np.eye(len(matrix), dtype=int) - matrix / scale).tolist()
    return table([fixed_point(shifted, column) for column in (right.T / scale).tolist()]).T


def is_positive_definite(matrix: Table) -> bool:
    """Whether every pivot of a symmetric matrix is positive."""
    while len(matrix) and matrix[0, 0] > 0:
        matrix = matrix[1:, 1:] - matrix[1:, :1] @ matrix[:1, 1:] / matrix[0, 0]
    return not len(matrix)
